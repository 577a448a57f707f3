"""What `tiletune calibrate` prints."""

from tiletune.errors import plural
from tiletune.report import tables
from tiletune.report.text import wrapped
from tiletune.tuner.calibration import Calibration

_NOTABLE_CHANGE = 0.02


def print_calibration(result: Calibration, device: str) -> None:
    print(
        wrapped(
            f"Error of predicted against measured time on {device}: "
            f"{plural(result.timings, 'timing')}, cross-validated in {result.folds} folds "
            f"of held-out {result.held_out}"
        )
    )
    rows = [("before", result.before, "")]
    rows += [
        (f"after fitting {method}", errors, "kept" if method == result.method else "")
        for method, errors in result.after.items()
    ]
    tables.print_table(
        ["", "median", "p90", "mean", " "],
        ([name, *(f"{error:.1%}" for error in errors), mark] for name, errors, mark in rows),
        numeric="median,p90,mean",
    )
    notable = [
        (name, f"{old:.4g}", f"{new:.4g}")
        for name, (old, new) in result.changed.items()
        if abs(new / old - 1) > _NOTABLE_CHANGE
    ]
    if notable:
        print()
        tables.print_table(["constant", "before", "after"], notable, numeric="before,after")
