"""How well does `calibrate` predict shapes that it has not seen?

It is given the published bf16 matmul timings. The cross-validation that it reports holds out a
tenth of the (N, K) shapes at a time. As a check on that report, a device is also calibrated on
half of the shapes, and tuned afresh for the others.
"""

import time

from published import chip, matmul_rows, split, summary, tuned_us

from tiletune.formats.timings import Timing
from tiletune.tuner.calibration import calibrate


def calibrated(rows):
    return calibrate(chip(), [Timing(row.workload, None, row.time_us) for row in rows])


def main():
    rows = matmul_rows()
    started = time.process_time()
    result = calibrated(rows)
    print(f"{result.timings} timings calibrated in {time.process_time() - started:.0f} s of CPU")
    print(f"{'Error of predicted against measured time':44} median    p90")
    for name, errors in {"built-in device": result.before, **result.after}.items():
        print(
            f"{name:44} {errors.median:6.1%} {errors.p90:6.1%}{'  kept' * (name == result.method)}"
        )
    seen, unseen = split(rows)
    half = calibrated(seen).chip or chip()
    times_us = [tuned_us(row._replace(chip=half)) for row in unseen]
    print(f"{'from half of the shapes, on the other half':44} {summary(times_us, unseen)}")


if __name__ == "__main__":
    main()
