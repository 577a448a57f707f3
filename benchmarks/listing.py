"""`list` on a large repository, measured beside a small one and beside an export.

usage: python benchmarks/listing.py [RECORDS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILL = "import sys, lookup; lookup.fill(lookup.Path(sys.argv[1]), int(sys.argv[2]))"


def cost(db, *words):
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "tiletune", *words, "--db", db]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main(folder, records):
    small, large = folder / "small.db", folder / "large.db"
    for db, count in ((small, 40), (large, records)):  # apart, since a child starts at our size
        subprocess.run(
            [sys.executable, "-c", FILL, db, str(count)], cwd=Path(__file__).parent, check=True
        )
    print(f"| Measured, on {records:,} records | Seconds | MB | Ratio |\n|---|--:|--:|---|")
    for sort in ("workload", "gain"):
        words = ("list", "--limit", "10", "--sort", sort)
        turns = [(cost(small, *words), cost(large, *words)) for _ in range(7)]
        (few_s, _), (many_s, peak) = map(min, zip(*turns, strict=True))
        print(
            f"| {' '.join(words)} | {many_s:.2f} | {peak:.0f} | {many_s / few_s:.2f}x that on 40 |"
        )
    export_s, _ = cost(large, "export")
    for words in (("list",), ("list", "--json")):
        seconds, peak = cost(large, *words)
        ratio = f"{seconds / export_s:.2f}x an export"
        print(f"| {' '.join(words)} | {seconds:.1f} | {peak:.0f} | {ratio} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 90_000)
