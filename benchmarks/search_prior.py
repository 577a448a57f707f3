"""What a good hint gains and a misleading one costs, as fraction of the measured optimum.

Each recorded space takes its hints from the same kernel on the other GPUs, in turn by seed.
"""

import recorded  # isort: skip (it limits BLAS threads, so it comes before NumPy)
import numpy as np

from tiletune.kernels.configs import config_at

BUDGETS = (10, 25, 50)
EARLIER_TRIALS = 100


def hint_cases(other, seed):
    rows = recorded.replay("bayes", other, EARLIER_TRIALS, seed + 1000)
    rng = np.random.default_rng([seed, 2])

    def run(times):
        trials = zip(rows, times.tolist(), strict=True)
        return [
            [(config_at(other.configs, row), t if 0 < t < np.inf else None) for row, t in trials]
        ]

    levels = [np.unique(column, return_inverse=True)[1] for column in other.configs.values()]
    unrelated = np.exp(sum(rng.normal(0, 0.4, level.max() + 1)[level] for level in levels))
    return {
        "none": {},
        "a run on another GPU": {"earlier_runs": run(other.times[rows])},
        "that run, times inverted": {"earlier_runs": run(1 / other.times[rows])},
        "another GPU's times as the model": {"predicted_us": other.times},
        "a model with random effects": {"predicted_us": unrelated},
    }


def siblings(space, spaces):
    kernel = space.name.partition("_")[0]
    return [other for other in spaces if other is not space and other.name.startswith(kernel)]


def main():
    arguments = recorded.options(__doc__).parse_args()
    spaces = recorded.spaces(arguments)
    results = {}
    for space in spaces:
        others = siblings(space, spaces)
        for seed in range(arguments.seeds if others else 0):
            for case, hints in hint_cases(others[seed % len(others)], seed).items():
                rows = recorded.replay("bayes", space, BUDGETS[-1], seed, **hints)
                results.setdefault(case, []).append(recorded.fractions(space, rows, BUDGETS))
    recorded.print_header("hint", *BUDGETS)
    for case, fractions in results.items():
        recorded.print_row(case, *np.mean(fractions, axis=0))


if __name__ == "__main__":
    main()
