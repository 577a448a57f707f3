"""Headers that compose, and tables that hold between their steps. All are compiled."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import toy
from tests.samples import write

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/cmake"
WHOLE_TILES = (
    '[constraints]\nwhole = "n % tile == 0"\n[derived]\nblocks = "n // tile"\nbytes = "4 * tile"'
)
WALK = """
#include <stdio.h>
#include "table.h"
int main(void) {
    for (long long n = 0; n < 200; n++) {
        const tiletune_tiling *t = tiletune_dispatch(n);
        if (t) printf("%lld %lld %lld %lld\\n", n, t->tile, t->bytes, tiletune_plan(n)->blocks);
    }
    return 0;
}
"""
COMPOSED = """
#include "up.h"
#include "down.h"
#include "small.h"
#include "large.h"
#include "up.h"
int main(void) {
    return UP_M != 32 || DOWN_M != 512 || small_dispatch(100) || !large_dispatch(100) ||
           small_plan(17)->mTail != 17 - (small_plan(17)->mLoop - 1) * small_dispatch(17)->m0;
}
"""


def output_of(source, folder, compiler=("cc", "-std=c99")):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    write(folder / "main.c", source)
    warnings = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*compiler, *warnings, "main.c", "-o", "main"], check=True)
    return subprocess.run(["./main"], capture_output=True, text=True, check=True).stdout


def served(run, folder, sizes):
    run("build", "toy.toml", f"n={sizes}", "--emit", "header", "-o", "table.h")
    rows = (map(int, line.split()) for line in output_of(WALK, folder).splitlines())
    return {n: tuple(values) for n, *values in rows}


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-std=c++11", "-x", "c++")])
def test_prefixes_let_one_file_include_several(run, tmp_path, compiler):
    for name, m in {"up": "32", "down": "512", "small": "16..64:16", "large": "96..128:16"}.items():
        shape = ("matmul", f"m={m}", "k=64", "n=64")
        run("build", *shape, "--emit", "header", "--prefix", name, "-o", f"{name}.h")
    output_of(COMPOSED, tmp_path, compiler)
    assert "--prefix is '2d'" in run("build", *shape, "--prefix", "2d", status=2).stderr


def test_every_size_that_a_table_answers_gets_a_legal_config_and_its_own_plan(run, tmp_path):
    toy.declare(tmp_path, end=WHOLE_TILES)
    run("tune", "toy.toml", "n=24..96:24")
    table = served(run, tmp_path, "24..96:24")
    assert list(table) == list(range(24, 97, 2)), "no tile divides an odd size"
    assert all(
        n % tile == 0 and (size, blocks) == (4 * tile, n // tile)
        for n, (tile, size, blocks) in table.items()
    )
    assert {table[n][0] for n in (24, 48, 72, 96)} == {24}


def test_a_table_serves_no_config_at_a_size_where_it_failed(run, tmp_path):
    fails = f"test $1 = 30 -a $2 = 24 && exit 1\n{toy.FASTER_WHEN_LARGER}"
    toy.declare(tmp_path, fails, end='[derived]\nblocks = "n // tile"\nbytes = "4 * tile"')
    run("tune", "toy.toml", "n=24,30,48")
    table = served(run, tmp_path, "24..48:24")
    assert [n for n in range(24, 49) if table[n][0] != 24] == [30]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_in_the_cmake_example_only_the_changed_shape_recompiles(run, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def cmake(*arguments):
        return subprocess.check_output(["cmake", *arguments], env=env, text=True)

    def compiled():
        lines = cmake("--build", "build").splitlines()
        return sorted(Path(line.split()[-1]).name for line in lines if "Building C" in line)

    cmake("-B", "build")
    assert compiled() == ["down.c.o", "main.c.o", "up.c.o"]
    run("seed", "tilings.json")
    run("pin", "matmul", "m=512", "k=4096", "n=11008", "--config", "m0=48,k0=128")
    run("export", "--no-trials", "-o", "tilings.json")
    assert compiled() == ["up.c.o"]
    assert compiled() == []
    assert "up: 48 x 128 x " in subprocess.check_output(["build/layers"], text=True)
