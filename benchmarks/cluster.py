"""Measured: two workers against one, and the coordinator's cost for each trial.

A trial here is a sleep, as a host's work is while its accelerator runs.
usage: python benchmarks/cluster.py
"""

from commands import scratch, tiletune

from tests.tuner.dask_cluster import dask_cluster

DEVICE = "ascend910b2"
SWEEP = ("matmul", "m=2..8192:2", "k=4096", "n=11008")


def measuring(trials, sleep_s):
    command = f"sh -c 'sleep {sleep_s}; echo {{m0}}{{n0}}'"
    return "matmul", "m=128", "k=256", "n=256", "--measure", command, "--trials", trials


def tune(folder, *arguments):
    (folder / "tiletune.db").unlink(missing_ok=True)
    return tiletune(folder, "tune", *arguments)


with scratch() as folder:
    seconds = {}
    for workers in (1, 2):
        seconds["cost model, --jobs", workers] = tune(folder, *SWEEP, "--jobs", workers).seconds
        with dask_cluster(folder, workers, DEVICE) as (address, _):
            on = ("--cluster", address)
            seconds["cost model, --cluster", workers] = tune(folder, *SWEEP, *on).seconds
            seconds["60 trials of 0.5 s, --cluster", workers] = tune(
                folder, *measuring(60, 0.5), *on
            ).seconds
            if workers == 2:
                few, many = (tune(folder, *measuring(trials, 0), *on) for trials in (20, 220))
    print("| Job, measured | One worker, s | Two, s | Speed-up |\n|---|--:|--:|--:|")
    for name in dict.fromkeys(name for name, _ in seconds):
        one, two = seconds[name, 1], seconds[name, 2]
        print(f"| {name} | {one:.1f} | {two:.1f} | {one / two:.2f} |")
    print(
        f"\nMeasured, the coordinator's CPU time for one trial: "
        f"{(many.cpu_seconds - few.cpu_seconds) / 200 * 1e3:.1f} ms"
    )
    print(
        f"Trials that take no time pass at one in {(many.seconds - few.seconds) / 200 * 1e3:.1f} ms"
    )
