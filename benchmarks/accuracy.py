"""How far is the tuned, predicted time from published measurements?

Errors are relative to the measured time, on the shapes that no constant was fitted to: every other
one in sorted order. The roofline, launch + max(operations / peak, bytes / bandwidth), is fitted to
the other shapes of each data set, with a bandwidth of its own for each chip.
"""

import itertools

import numpy as np
from published import elementwise_rows, matmul_rows, split, summary, tuned_us


def roofline_us(rows, launch_us, operations_per_us, bandwidth_share):
    operations, memory_us = np.array(
        [(row.operations, row.moved_bytes / row.chip.gm_bytes_per_us) for row in rows]
    ).T
    return launch_us + np.maximum(operations / operations_per_us, memory_us / bandwidth_share)


def fitted_roofline(rows):
    """The least mean log error, by a grid that closes in on its best point."""
    measured_us = np.array([row.time_us for row in rows])
    best, reach = np.log([5.0, 1e7, 1.0]), np.array([3.0, 7.0, 2.0])
    offsets = np.array(list(itertools.product(np.linspace(-1, 1, 9), repeat=3)))
    for _ in range(10):
        points = best + reach * offsets
        times_us = roofline_us(rows, *np.exp(points.T)[:, :, None])
        best = points[np.abs(np.log(times_us / measured_us)).mean(axis=1).argmin()]
        reach /= 2
    return np.exp(best)


def show(name, rows, roofline):
    ours = summary([tuned_us(row) for row in rows], rows)
    print(f"{name:52} {len(rows):4}  {summary(roofline_us(rows, *roofline), rows)}  {ours}")


def main():
    print(f"{'':58} {'roofline':>13}  {'tiletune':>13}")
    print(f"{'Held-out shapes':52} rows  median    p90  median    p90")
    seen, unseen = split(matmul_rows())
    show("bf16 matmul", unseen, fitted_roofline(seen))

    seen, unseen = split(elementwise_rows())
    roofline = fitted_roofline(seen)
    show("elementwise on A2", unseen, roofline)
    alone = [row for row in unseen if row.source == "cann-bench"]
    in_model = [row for row in unseen if row.source != "cann-bench"]
    show("  timed alone, L2 cleared", alone, roofline)
    show("    without mish", [row for row in alone if "log" not in row.workload["expr"]], roofline)
    show("  timed inside a model", in_model, roofline)


if __name__ == "__main__":
    main()
