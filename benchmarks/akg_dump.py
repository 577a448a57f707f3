"""Measured: how long `tiletune tune` takes on a folder of distinct kernel descriptions."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from akg_graphs import descriptions, write_all


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--device", default="ascend910b2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_all(descriptions(options.count), Path(folder, "dump"))
        command = [sys.executable, "-m", "tiletune", "tune", "dump", "--device", options.device]
        start = time.perf_counter()
        done = subprocess.run([*command, "--json"], cwd=folder, capture_output=True, check=True)
        seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    results = json.loads(done.stdout)
    distinct = len({json.dumps(result["workload"]) for result in results})
    print(f"{len(results)} descriptions, {distinct} distinct workloads on {options.device}")
    print(f"measured: {seconds:.1f} s, ", end="")
    print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")
    gains = [one["default_time_us"] / one["time_us"] for one in results if one["time_us"]]
    median, high = np.percentile(gains, [50, 90])
    print(f"predicted gain over our own default: median {median:.2f}x, 90th percentile {high:.2f}x")


if __name__ == "__main__":
    main()
