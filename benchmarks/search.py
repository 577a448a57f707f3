"""Fraction of the measured optimum that each strategy reaches on recorded GPU tuning spaces.

Ours take a minute. The peers take half an hour, and `smac` four hours more.
"""

import shelve
import time
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec

import recorded  # isort: skip (it limits BLAS threads, so it comes before NumPy)
import numpy as np
import search_peers

from tiletune.tuner import strategies

BUDGETS = (25, 50, 100, 200)
STRATEGIES = "bayes,random,optuna_tpe,kt_bayes_opt,kt_pso,kt_genetic_algorithm,kt_dual_annealing"


def searcher(name, in_flight):
    if name in strategies.NAMES:
        return partial(recorded.replay, name, in_flight=in_flight)
    if in_flight > 1:
        raise SystemExit(f"--in-flight is only for {', '.join(strategies.NAMES)}, not {name}.")
    if name == "optuna_tpe":
        return search_peers.optuna_tpe
    if name != "smac" and not name.startswith("kt_"):
        raise SystemExit(f"Unknown strategy {name}. Use ours, optuna_tpe, smac, or kt_NAME.")
    package = "smac" if name == "smac" else "kernel_tuner"
    if not find_spec(package):
        raise SystemExit(f"{name} needs another package: pip install {package}")
    if name == "smac":
        return search_peers.smac
    return partial(search_peers.kernel_tuner, name.removeprefix("kt_"))


def run(search, space, budgets, seed, noise):
    """The fraction at each budget, and last the CPU milliseconds per trial."""
    factors = np.exp(noise * np.random.default_rng([seed, 1]).standard_normal(len(space.times)))
    noisy = space._replace(times=space.times * factors)
    start = time.process_time()
    rows = search(noisy, budgets[-1], seed)
    overhead_ms = 1000 * (time.process_time() - start) / len(rows)
    return [*recorded.fractions(space, rows, budgets, noisy.times), overhead_ms]


def report(name, search, spaces, noise, arguments, cache):
    budgets = [budget for budget in BUDGETS if budget <= arguments.trials]

    def result(space, seed):
        key = f"{name} {space.name} {arguments.trials} {seed} {noise}"
        if key not in cache:
            cache[key] = run(search, space, budgets, seed, noise)
        return cache[key]

    search(spaces[0], 4, 0)  # imports are not overhead
    seeds = range(arguments.seeds)
    results = np.array([[result(space, seed) for seed in seeds] for space in spaces])
    error = results.mean(axis=0).std(axis=0)[:-1].max() / len(seeds) ** 0.5
    recorded.print_row(name, f"{noise:.0%}", *results.mean(axis=(0, 1)), error)
    if arguments.each_space:
        for space, mean in zip(spaces, results.mean(axis=1), strict=True):
            recorded.print_row(f"- {space.name}", "", *mean, "")


def main():
    parser = recorded.options(__doc__)
    parser.add_argument("--strategies", default=STRATEGIES, help="also optuna, smac, any kt_NAME")
    parser.add_argument("--trials", type=int, choices=BUDGETS, default=100)
    parser.add_argument("--noise", type=float, nargs="+", default=[0.0, 0.05])
    parser.add_argument("--in-flight", type=int, default=1, help="proposals out at once")
    parser.add_argument("--cache", help="a file that keeps the peers' results between runs")
    parser.add_argument("--each-space", action="store_true")
    arguments = parser.parse_args()
    spaces = recorded.spaces(arguments)
    names = arguments.strategies.split(",")
    searchers = {name: searcher(name, arguments.in_flight) for name in names}

    budgets = [budget for budget in BUDGETS if budget <= arguments.trials]
    recorded.print_header("strategy", "noise", *budgets, "ms per trial", "standard error, at most")
    with shelve.open(arguments.cache) if arguments.cache else nullcontext({}) as kept:
        for noise in arguments.noise:
            for name, search in searchers.items():
                cache = {} if name in strategies.NAMES else kept
                report(name, search, spaces, noise, arguments, cache)


if __name__ == "__main__":
    main()
