import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiletune
from tiletune import InputError, bounds, kernels
from tiletune.errors import TiletuneWarning
from tiletune.formats.arguments import read_requests
from tiletune.formats.request import FileOptions
from tiletune.formats.workload_table import RESULTS, Exported, write_workloads
from tiletune.kernels.finding import find_kernel

BLUR = """
name = "blur"
parameters = { tile = [8, 16] }
[fields]
h = "size"
w = "size"
spread = { type = "float", default = 0.5 }
layer = { type = "string", default = "first" }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "blur.toml").write_text(BLUR)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


def read(folder, line, table):
    (folder / "t.csv").write_text(table)
    return read_requests(line.split(), FileOptions(), {})


@pytest.mark.parametrize(
    ("line", "table", "expected"),
    [
        ("blur.toml t.csv", "Sizes\nH;W;note\n1;2;a\n3;4;\n", ["blur h=1 w=2", "blur h=3 w=4"]),
        ("blur.toml t.csv", "kernel,h,w\nblur,1,2\n,3,4\n", ["blur h=1 w=2", "blur h=3 w=4"]),
        ("blur.toml w=9 t.csv", "h\n1\n2\n", ["blur h=1 w=9", "blur h=2 w=9"]),
        (
            "blur.toml t.csv W=8,9",
            "h,w\n1,\n2,3\n",
            ["blur h=1 w=8", "blur h=1 w=9", "blur h=2 w=3"],
        ),
        ("blur.toml t.csv t.csv", "h,w\n1,2\n", ["blur h=1 w=2"] * 2),
        (
            "blur.toml t.csv",
            "h;w;spread;layer\n1;2;1,5;1,16\n",
            ["blur h=1 w=2 spread=1.5 layer=1,16"],
        ),
        ("matmul t.csv m=1..2", "k,n\n3,4\n", ["matmul m=1 k=3 n=4", "matmul m=2 k=3 n=4"]),
        ("elementwise expr=x+X t.csv", "x,X\n8,1\n", ["elementwise expr=x+X x=8 X=1"]),
        (
            "t.csv bias=true",
            "kernel,m,k,n,expr,x\nmatmul,1,2,3,,\nelementwise,,,,x,8\n",
            ["matmul m=1 k=2 n=3 bias=true", "elementwise expr=x x=8"],
        ),
        (
            "matmul m=1 k=2 n=3 bias=true t.csv",
            "kernel,m,k,n\nmatmul,4,5,6\n",
            ["matmul m=1 k=2 n=3 bias=true", "matmul m=4 k=5 n=6"],
        ),
    ],
)
def test_a_kernel_and_pairs_fill_in_a_table(folder, line, table, expected):
    assert [str(request.workload) for request in read(folder, line, table)] == expected


def test_a_row_is_named_with_its_kernels_file(folder):
    (request,) = read(folder, "blur.toml t.csv", "h,w\n1,2\n")
    assert request.arguments() == ["blur.toml", "h=1", "w=2"]


@pytest.mark.parametrize(
    ("line", "table", "cause"),
    [
        ("blur.toml t.csv", "h\n1\n", "t.csv, line 2: blur: missing w"),
        ("blur.toml t.csv", "a,b\n1,2\n", "needs a column per field of blur: h, w"),
        ("blur.toml t.csv sprad=1", "h,w\n1,2\n", "Did you mean 'spread'"),
        ("t.csv size=8", "kernel,m,k,n\nmatmul,1,2,3\n", "unknown field 'size'"),
        ("blur.toml w=1 t.csv w=2", "h\n1\n", "given twice"),
        ("matmul t.csv m=1..9000 k=1,2,3,4,5,6,7,8,9,10,11,12", "n\n1\n", "over the limit"),
    ],
)
def test_mistakes(folder, line, table, cause):
    with pytest.raises(InputError, match=cause):
        read(folder, line, table)


def test_a_pair_that_no_row_needs_is_named(folder):
    with pytest.warns(TiletuneWarning, match="w=9 is not used"):
        (request,) = read(folder, "blur.toml t.csv w=9", "h,w\n1,2\n")
    assert request.workload["w"] == 2


def exported(*workloads):
    results = dict.fromkeys(RESULTS, 7)
    return write_workloads(
        [Exported(w.kernel, "rig", json.loads(w.key), results) for w in workloads]
    )


@pytest.mark.parametrize("name", ["kernel", "device", "layer", "Note", "M", "X", *RESULTS])
def test_an_export_reads_back_whatever_an_input_is_called(folder, name):
    workloads = [
        tiletune.workload("matmul", m=1, k=2, n=3),
        kernels.built_in("elementwise").workload({"expr": f"-x+{name}", "x": "4x8", name: 8}),
        kernels.built_in("elementwise").workload(
            {"expr": f"{name}*{name.swapcase()}", name: 8, name.swapcase(): "2x8"}
        ),
    ]
    found = read(folder, "t.csv", exported(*workloads))
    assert [(one.workload, one.device) for one in found] == [(work, "rig") for work in workloads]


@given(st.text("'\"=-, \n1.a", max_size=5))
def test_an_export_reads_back_any_text(folder, text):
    work = find_kernel("blur.toml", {}).workload({"h": 1, "w": 2, "layer": text})
    (request,) = read(folder, "blur.toml t.csv", exported(work))
    assert request.workload == work


def test_a_formula_is_exported_as_text():
    assert ",'-x," in exported(tiletune.workload("elementwise", expr="-x", x=8))


def test_a_tables_rows_are_no_sweep(folder, monkeypatch):
    monkeypatch.setattr(bounds, "SWEEP", 2)
    assert len(read(folder, "t.csv", "kernel,m,k,n\n" + "matmul,1,2,3\n" * 3)) == 3
