"""A new chip is one file, and a new kernel one folder and a word in the registry."""

import shutil
from pathlib import Path

import tiletune
from tests.samples import write

KERNEL = """
from tiletune.kernels import fields
from tiletune.kernels.base import Kernel


class Fill(Kernel):
    name = "fill"
    about = "Sets n bytes"
    fields = (fields.Field("n", fields.size, "bytes"),)
    parameters = {"ascend": {"tile": "bytes in one pass"}}


KERNEL = Fill()
"""
SPACE = """
from tiletune.kernels.limits import Limit
from tiletune.kernels.rounding import ceil_div
from tiletune.kernels.configs import grid
from tiletune.kernels.space import CostModel, Space


class SPACE(Space):
    parameters = ("tile",)

    def limits(self, c):
        yield Limit("least tile", "tile", c["tile"], ">=", 32)
        yield Limit("UB", "tile", c["tile"], "<=", self.device.ub_bytes, "bytes")

    def candidates(self):
        return grid(tile=[2**power for power in range(5, 22)])

    def default(self):
        return {"tile": 32}

    def plan(self, config):
        return {**config, "passes": ceil_div(self.workload["n"], config["tile"])}

    @property
    def model(self):
        return Model(self)


class Model(CostModel):
    def cost(self, columns):
        return 1.0 + ceil_div(self.space.workload["n"], columns["tile"])
"""


def test_a_new_chip_and_a_new_kernel_work_with_the_commands(cli, tmp_path):
    # `python -m tiletune` finds this copy first, since the commands run in its folder.
    package = Path(shutil.copytree(Path(tiletune.__file__).parent, tmp_path / "tiletune"))
    write(package / "devices/ascend/chips/ascend999.toml", 'like = "ascend910b2"\nub_bytes = 5000')
    for name, text in {"__init__": "", "kernel": KERNEL, "ascend": SPACE}.items():
        write(package / f"kernels/fill/{name}.py", text)
    registry = package / "kernels/__init__.py"
    write(registry, registry.read_text().replace("NAMES = (", 'NAMES = ("fill", '))

    chip = ("--device", "ascend999")
    assert "ascend999" in cli("devices").stdout and "Sets n bytes" in cli("kernels").stdout
    cli("tune", "fill", "n=65536", *chip)
    assert "TILETUNE_PASSES 16" in cli("build", "fill", "n=65536", *chip, "--emit", "header").stdout
    assert "neighbour, from n=65536" in cli("query", "fill", "n=70000", *chip).stdout
    assert "4096 of 5000 bytes" in cli("explain", "fill", "n=65536", *chip).stdout
    cli("export", "-o", "all.json")
    assert "1 added" in cli("seed", "all.json", "--db", "copy.db").stdout
