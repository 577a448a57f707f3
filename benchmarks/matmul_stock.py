"""Predictions for the vendor's matmuls and CATLASS, against published measurements.

Errors are relative to the measured time. Workloads have their default fields, as a user would give
them, though some tables were timed with L2 warm and some with it cleared.
"""

import itertools
import time

import numpy as np
import stock_timings as timings
from published import chip, summary, table, workload

from tiletune.kernels.space import Space
from tiletune.tuner.predicting import optimum

DIFFERENT = 1.05
HOST_BOUND_US = 100


def best_us(expr, **fields):
    space = Space.of(workload("elementwise", expr=expr, dtype="bf16", **fields), chip())
    return space.model.predict_one(optimum(space))


def quantising_us(rows, columns):
    return best_us("quantize(x)", x=(rows, columns))


def w8a8_layer_us(row):
    return row.predicted_us() + quantising_us(row.workload["m"], row.workload["k"])


def expert_layers():
    """Both grouped matmuls, SwiGLU, and gathering each token's results. The rows that other
    devices' experts would compute are zeroed. W8A8 quantises before each matmul, and makes a
    copy."""
    for r in table("moe_layer.csv"):
        if float(r["time_us"]) <= HOST_BOUND_US:
            continue
        tokens, hidden, width, top_k = (
            int(r[n]) for n in ("tokens", "hidden", "intermediate", "top_k")
        )
        groups, routed = int(r["local_experts"]), tokens * top_k
        rows = max(round(routed * groups / int(r["experts"])), 1)
        total_us = best_us("silu(x)*y", x=(rows, width), y=(rows, width))
        total_us += best_us("sum(x*w, axis=1)", x=(tokens, top_k, hidden), w=(tokens, top_k, 1))
        if routed > rows:
            total_us += best_us("broadcast(x, s)", x=1, s=(routed - rows, hidden))
        types = {"dtype": "bf16"}
        if r["dtype"] == "w8a8":
            types = {"dtype": "int8", "out_dtype": "bf16", "token_scale": True, "b_format": "nz"}
            total_us += quantising_us(rows, hidden) + quantising_us(rows, width)
            total_us += best_us("x", x=(rows, hidden))
        for k, n in ((hidden, 2 * width), (width, hidden)):
            work = workload("grouped_matmul", m=rows, k=k, n=n, groups=groups, **types)
            total_us += Space.of(work, chip()).model.stock_us()
        yield total_us, timings.Timed(work, chip(), None, float(r["time_us"]), ())


def show_errors(fitted):
    print(f"{'':44}{'held-out shapes':>20}{'all shapes':>22}")
    print(f"{'':44} rows median    p90    rows median    p90")
    tables = {
        "Stock matmul, 910B3, many ragged": timings.defaults(),
        "Stock matmul, bf16 linear layers": timings.linear_layers(),
        "MatMulV3 under a bank's record": timings.sweeps()[0],
        "CATLASS": timings.catlass(),
        "One W8A8 kernel": timings.w8a8(),
        "One grouped kernel": timings.grouped(),
    }
    times = {name: [(row.predicted_us(), row) for row in rows] for name, rows in tables.items()}
    layers = timings.linear_layers("aic-npu-w8a8")
    long_layers = [row for row in layers if row.time_us > HOST_BOUND_US]
    times["W8A8 layers with quantising, over 100 us"] = [(w8a8_layer_us(r), r) for r in long_layers]
    experts = times["Expert layers over 100 us"] = list(expert_layers())
    # With fewer, the time depends on how many experts the unrecorded routing happened to pick.
    busy = [(us, row) for us, row in experts if row.workload["m"] >= row.workload["groups"]]
    times["  with a row or more for each expert"] = busy
    for name, pairs in times.items():
        held_out = [pair for pair in pairs if pair[1].shape not in fitted]
        cells = (f"{len(some):5} {summary(*zip(*some, strict=True))}" for some in (held_out, pairs))
        print(f"{name:44}{'   '.join(cells)}")


def show_ranking(fitted):
    for name, rows in (("MatMulV3", timings.tile_pairs()), ("CATLASS", timings.catlass())):
        for label, some in (
            ("held-out", [r for r in rows if r.shape not in fitted]),
            ("all", rows),
        ):
            right = [
                fast[0] < slow[0]
                for times in timings.by_group(some).values()
                for fast, slow in itertools.permutations(times, 2)
                if slow[1] > DIFFERENT * fast[1]
            ]
            print(f"{name} pairs over 5% apart, {label}: {sum(right)} of {len(right)} right")
    rows = timings.sweeps()[0]
    for label, some in (("held-out", [r for r in rows if r.shape not in fitted]), ("all", rows)):
        shares = [
            times[:, 1].min() / times[times[:, 0] == times[:, 0].min(), 1].mean()
            for times in timings.by_group(some).values()
        ]
        print(
            f"Measured best over the model's pick, {len(shares)} sweeps, {label}: "
            f"{np.mean(shares):.3f} on average, {min(shares):.2f} at worst"
        )


def show_speed():
    shapes = [row.workload for row in timings.defaults() + timings.linear_layers()[::10]]
    kinds = {
        "aclnn": shapes,
        "catlass": [work.replace(path="catlass") for work in shapes],
        "grouped_matmul": [
            workload("grouped_matmul", groups=64, **{name: work[name] for name in "mkn"})
            for work in shapes
        ],
    }
    for name, works in kinds.items():
        spent_ms, gains = [], []
        for work in works:
            started = time.process_time()
            space = Space.of(work, chip("ascend910b1"))
            best = optimum(space)
            tuned = time.process_time()
            stock_us = space.model.stock_us()
            spent_ms.append((1e3 * (tuned - started), 1e3 * (time.process_time() - tuned)))
            gains.append(stock_us / space.model.predict_one(best))
        (mean_ms, stock_ms), (most_ms, _) = np.mean(spent_ms, 0), np.max(spent_ms, 0)
        print(
            f"{name}, {len(works)} shapes: the best config in {mean_ms:.1f} ms of CPU time on "
            f"average and {most_ms:.0f} at most; the stock time in {stock_ms:.2f} ms. Predicted "
            f"gain over stock: {np.median(gains):.2f}x median, {np.percentile(gains, 90):.2f}x p90"
        )


if __name__ == "__main__":
    show_errors(timings.fitted_shapes())
    show_ranking(timings.fitted_shapes())
    show_speed()
