import subprocess
import sys
from pathlib import Path

import pytest

from tests.samples import write

CHECK = Path(__file__).resolve().parents[1] / ".ci/import-cycles"
LATE = "def late():\n    import ring.layer.first\n"
FOR_TYPES = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import ring.layer.first\n"


@pytest.mark.parametrize("last", ["", LATE, FOR_TYPES])
def test_lint_refuses_an_import_cycle_within_a_layer(tmp_path, last):
    pytest.importorskip("grimp")
    texts = {"__init__": "", "first": "from . import second", "second": "from . import last"}
    for name, text in (texts | {"last": last, "../__init__": ""}).items():
        write(tmp_path / f"ring/layer/{name}.py", text)
    command, env = [sys.executable, CHECK, "ring"], {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, "ring.layer.second" in done.stderr) == (bool(last), bool(last))
