"""Kills tune, seed and export with SIGKILL at random moments, and checks what is left.

usage: python benchmarks/kills.py [KILLS]
"""

import itertools
import random
import sys
from collections import Counter

from commands import scratch

from tests.repository import abuse

WANTED = int(sys.argv[1]) if len(sys.argv) > 1 else 200
ENTRIES = 3000
ROUNDS_PER_DATABASE = 8

rng = random.Random(0)
kills = Counter()
while kills.total() < WANTED:
    with scratch() as folder:
        abuse.prepare(folder, ENTRIES)
        for number in itertools.takewhile(
            lambda _: kills.total() < WANTED, range(ROUNDS_PER_DATABASE)
        ):
            # A command that ended before the signal came is checked too, but is not counted.
            kills["tune"] += abuse.kill_tune(folder, number, rng)
            kills["seed"] += abuse.kill_seed(folder, number, rng, ENTRIES)
            kills["export"] += abuse.kill_export(folder, number, rng)
print(f"{kills.total()} kills ({dict(kills)}): every check passed")
