"""Packages that `.ci/run` unpacks apart from the environment, since they would clash with it."""

import os
import sys
from pathlib import Path

import pytest


def other_package(name):
    folder = Path(os.environ.get("OTHER_PACKAGES") or Path(sys.prefix, "other"), name)
    if not folder.is_dir():
        pytest.skip(f"{name} is not unpacked; see .ci/run")
    return folder
