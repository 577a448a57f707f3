"""Triton-Ascend is imported as `triton` too, so its tests run in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.other_packages import other_package

HERE = Path(__file__).parent


def test_the_decorator_works_on_triton_ascend():
    pytest.importorskip("torch")
    path = os.pathsep.join([str(other_package("ascend")), str(HERE.parents[1])])
    # Its interpreter patches the language for good, so what compiles comes first.
    files = [HERE / "ascend_only.py", HERE / "test_interpreted.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
