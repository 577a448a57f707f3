"""The fast matmul model against the event-level simulation. Both are predictions.

Rank correlation is over a uniform sample of each space. Simulating a whole space takes hours, so
the simulation's best is sought in that sample, in the model's favourite for each of its best
tiles, and by then trying every value of one parameter at a time until nothing improves.
"""

import argparse
import dataclasses
from collections import defaultdict
from functools import cache

import numpy as np

from tiletune import devices, kernels
from tiletune.kernels.configs import config_at, count
from tiletune.kernels.space import Space

SAMPLE = 100
FAVOURITES = 60
# A small L2 makes eviction matter at a size that can be simulated.
BUILT_IN, COLD, SMALL_L2 = "as built in", "cold start", "L2 of 1 MiB"
CASES = [
    ("ascend910b2", BUILT_IN, "m=256 k=256 n=256"),
    ("ascend910b2", BUILT_IN, "m=512 k=512 n=512"),
    ("ascend910b2", BUILT_IN, "m=1 k=4096 n=4096 trans_b=true"),
    ("ascend910b2", BUILT_IN, "m=100 k=300 n=50 trans_b=true"),
    ("ascend910b2", BUILT_IN, "m=154 k=768 n=320 bias=true"),
    ("ascend910b2", BUILT_IN, "m=300 k=256 n=48 batch=8"),
    ("ascend910b2", BUILT_IN, "m=16 k=2048 n=11008 trans_b=true"),
    ("ascend910b3", BUILT_IN, "m=160 k=1024 n=3072 b_format=nz"),
    ("ascend910b3", BUILT_IN, "m=333 k=1000 n=777 trans_a=true"),
    ("ascend910b4", BUILT_IN, "m=384 k=2048 n=1280 dtype=int8 trans_b=true"),
    ("ascend910b2", BUILT_IN, "m=1024 k=1024 n=1024 trans_b=true"),
    ("ascend910b2", BUILT_IN, "m=200 k=512 n=640 dtype=float32"),
    ("ascend310p3", BUILT_IN, "m=256 k=1024 n=768 a_format=nz b_format=nz"),
    ("ascend950pr", BUILT_IN, "m=640 k=768 n=1000"),
    ("ascend910b2", COLD, "m=48 k=1024 n=6144"),
    ("ascend910b2", COLD, "m=777 k=256 n=1280"),
    ("ascend910b4", COLD, "m=1024 k=256 n=4096"),
    ("ascend910b2", SMALL_L2, "m=640 k=256 n=1280 trans_b=true"),
    ("ascend310p3", SMALL_L2, "m=512 k=512 n=1024 a_format=nz b_format=nz"),
]


def make_space(chip_name, variant, fields):
    chip = devices.find(chip_name)
    if variant == SMALL_L2:
        chip = dataclasses.replace(chip, l2_bytes=2**20)
    if variant == COLD:
        cold = dataclasses.replace(chip.cube, warm_a_share=0.0, warm_b_share=0.0)
        chip = dataclasses.replace(chip, cube=cold)
    kernel = kernels.built_in("matmul")
    return Space.of(kernel.workload(dict(pair.split("=") for pair in fields.split())), chip)


def rank_correlation(first, second):
    def ranks(values):
        _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(ties) - ties / 2)[which]

    return np.corrcoef(ranks(first), ranks(second))[0, 1]


def compare(space):
    """The rank correlation, and the rows of the model's choice and of the simulation's."""
    configs = space.configs()
    predicted = space.model.cost(configs)
    table = np.column_stack(list(configs.values()))

    @cache
    def simulated(row):
        return space.model.simulate(config_at(configs, row)).time_us

    sample = np.random.default_rng(0).permutation(count(configs))[:SAMPLE]
    correlation = rank_correlation(predicted[sample], [simulated(row) for row in sample])

    order = np.argsort(predicted, kind="stable")
    _, firsts = np.unique(table[order, :3], axis=0, return_index=True)
    best, previous = min([*order[np.sort(firsts)[:FAVOURITES]], *sample], key=simulated), None
    while best != previous:
        differs = table != table[best]
        changes = differs[:, :3].sum(axis=1) + differs[:, 3:].any(axis=1)
        # Far slower neighbours are not worth the minutes that their small tiles take.
        near = np.flatnonzero((changes == 1) & (predicted < 1.5 * predicted[order[0]]))
        best, previous = min([best, *near], key=simulated), best
    shown = ["x".join(map(str, table[row])) for row in (order[0], best)]
    return correlation, predicted[order[0]], simulated(order[0]), simulated(best), shown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the six smallest workloads only")
    cases = CASES[:6] if parser.parse_args().quick else CASES
    print("rank corr.  model us  simulated us  over sim's best   model's choice, simulation's")
    results = defaultdict(list)
    for name, variant, fields in cases:
        correlation, model_us, chosen_us, best_us, shown = compare(
            make_space(name, variant, fields)
        )
        regret = chosen_us / best_us - 1
        results[variant].append((correlation, regret))
        print(f"{fields} on {name}, {variant}")
        figures = f"{correlation:10.3f}{model_us:10.2f}{chosen_us:14.2f}{regret:17.1%}"
        print(f"{figures}   {', '.join(shown)}", flush=True)
    print()
    for variant, pairs in results.items():
        correlations, regrets = np.array(pairs).T
        print(
            f"{variant}: lowest correlation {correlations.min():.3f}; "
            f"over the best by {regrets.mean():.1%} on average, {regrets.max():.1%} at worst"
        )


if __name__ == "__main__":
    main()
