"""Fraction of the measured optimum that each strategy reaches on recorded GPU tuning spaces.

The peers take tens of milliseconds a trial: `--strategies bayes` alone runs in two minutes.
"""

import time
from functools import partial
from importlib.util import find_spec

import recorded  # isort: skip (it limits BLAS threads, so it comes before NumPy)
import numpy as np
import search_peers

from tiletune.tuner import strategies

BUDGETS = (25, 50, 100, 200)
STRATEGIES = "bayes,random,optuna,optuna_tpe,kt_pso,kt_genetic_algorithm,kt_dual_annealing"


def searcher(name):
    if name in strategies.NAMES:
        return partial(recorded.replay, name)
    if name == "optuna_tpe":
        return search_peers.optuna_tpe
    if not name.startswith("kt_"):
        raise SystemExit(f"Unknown strategy {name}. Use ours, optuna_tpe, or kt_NAME.")
    if not find_spec("kernel_tuner"):
        raise SystemExit(f"{name} needs Kernel Tuner: pip install kernel_tuner")
    return partial(search_peers.kernel_tuner, name.removeprefix("kt_"))


def run(search, space, budgets, seed, noise):
    """The fraction at each budget, and last the CPU milliseconds per trial."""
    factors = np.exp(noise * np.random.default_rng([seed, 1]).standard_normal(len(space.times)))
    noisy = space._replace(times=space.times * factors)
    start = time.process_time()
    rows = search(noisy, budgets[-1], seed)
    overhead_ms = 1000 * (time.process_time() - start) / len(rows)
    return [*recorded.fractions(space, rows, budgets, noisy.times), overhead_ms]


def main():
    parser = recorded.options(__doc__)
    parser.add_argument("--strategies", default=STRATEGIES, help="ours, optuna_tpe, or kt_NAME")
    parser.add_argument("--peer-seeds", type=int, default=2, help="for all but bayes and random")
    parser.add_argument("--trials", type=int, choices=BUDGETS, default=BUDGETS[-1])
    parser.add_argument("--noise", type=float, nargs="+", default=[0.0, 0.05])
    parser.add_argument("--each-space", action="store_true")
    arguments = parser.parse_args()
    spaces = recorded.spaces(arguments)
    budgets = [budget for budget in BUDGETS if budget <= arguments.trials]
    searchers = {name: searcher(name) for name in arguments.strategies.split(",")}

    recorded.print_header("strategy", "noise", "seeds", *budgets, "ms per trial")
    for noise in arguments.noise:
        for name, search in searchers.items():
            seeds = arguments.seeds if name in ("bayes", "random") else arguments.peer_seeds
            search(spaces[0], 10, 0)  # imports are not overhead
            means = [
                np.mean([run(search, space, budgets, seed, noise) for seed in range(seeds)], axis=0)
                for space in spaces
            ]
            recorded.print_row(name, f"{noise:.0%}", seeds, *np.mean(means, axis=0))
            if arguments.each_space:
                for space, mean in zip(spaces, means, strict=True):
                    recorded.print_row(f"- {space.name}", "", "", *mean)


if __name__ == "__main__":
    main()
