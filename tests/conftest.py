import gc
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The reference data beside the checkout. Tests that use it skip without it."""
    if not SHARED.is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TILETUNE_")]:
            patch.delenv(name)
        patch.delenv("COLUMNS", raising=False)  # Workers of pytest inherit one.
        patch.setenv("TILETUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a scratch folder, and checks its exit status."""

    def run(*arguments, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "tiletune", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """As `cli`, but in this process, which is several times quicker. `.rows` parses the output."""
    from tiletune.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, env=None):
        with monkeypatch.context() as patch, warnings.catch_warnings():
            patch.setattr(sys, "argv", ["tiletune", *map(str, arguments)])
            for name, value in (env or {}).items():
                patch.setenv(name, value)
            with pytest.raises(SystemExit) as stop:
                main()
        gc.unfreeze()
        done = Done(*capsys.readouterr())
        assert (stop.value.code or 0) == status, done.stdout + done.stderr
        return done

    return run


class Done(NamedTuple):
    stdout: str
    stderr: str

    @property
    def rows(self):
        return json.loads(self.stdout)
