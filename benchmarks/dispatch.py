"""A dispatch table's predicted loss at every size of its range, against each size's optimum.

usage: python benchmarks/dispatch.py [LAST_SIZE]
"""

import json
import sys

from commands import scratch, tiletune

from tiletune import devices, workload
from tiletune.kernels.space import Space

LAST = int(sys.argv[1]) if len(sys.argv) > 1 else 4096
RANGE = ("matmul", f"m=1..{LAST}", "k=4096", "n=4096", "trans_b=true")


def predicted_us(m, config):
    work = workload("matmul", m=m, k=4096, n=4096, trans_b=True)
    space = Space.of(work, devices.find("ascend910b2"))
    assert space.refusal(config) is None
    return space.model.predict_one(config)


with scratch() as folder:
    job = tiletune(folder, "tune", *RANGE, "--jobs", 2, "--json")
    best_us = {row["workload"]["m"]: row["time_us"] for row in json.loads(job.output)}
    print(f"Measured: tuning {LAST} sizes in two processes took {job.seconds:.0f} s\n")
    print("| --max-loss | Entries | Worst loss, predicted | Mean loss | Build, s (measured) |")
    print("|--:|--:|--:|--:|--:|")
    for limit in ("2%", "5%", "10%"):
        built = tiletune(folder, "build", *RANGE, "--max-loss", limit)
        entries = json.loads(built.output)["entries"]
        served = {m: one["config"] for one in entries for m in range(one["first"], one["last"] + 1)}
        losses = [predicted_us(m, served[m]) / best_us[m] - 1 for m in range(1, LAST + 1)]
        mean = sum(losses) / len(losses)
        print(
            f"| {limit} | {len(entries)} | {max(losses):.2%} | {mean:.2%} | {built.seconds:.1f} |"
        )
