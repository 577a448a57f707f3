import pytest

import tiletune
from tiletune import InputError, kernels
from tiletune.formats.table import read_table, write_table
from tiletune.formats.workload_table import read_workloads

EXPECTED = [
    tiletune.workload("matmul", m=16, k=4096, n=512, trans_b=True),
    tiletune.workload("matmul", m=1, k=64, n=32, dtype="bfloat16"),
]


def read(tmp_path, text):
    path = tmp_path / "shapes é.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_workloads(path, kernels.built_in)


@pytest.mark.parametrize(
    "text",
    [
        "kernel,m,k,n,trans_b,dtype\nmatmul,16,4096,512,true,\nmatmul,1,64,32,,bf16\n",
        "\ufeffKernel;M;K;N;Trans B;DType\r\nMatMul;16;4096,0;512;TRUE;\r\n"
        "matmul;1;64;32;;BF16\r\n",
        "Shapes, Q3\n\nkernel\tm\tk\tn\ttrans_b\tdtype\t\t\n\t\t\n"
        "matmul\t16\t4096.0\t512\tyes\t\nmatmul\t1\t64\t32\t0\tbfloat16",
        'sep=,\r"kernel", m, k, n, trans_b, dtype, note\r"matmul", 16, 4.096e3, 512, 1,, "a, b"\r'
        "matmul,1,64,32,false,bf16,\r,,,,\r",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kernel;m;k;n\nmatmul;1;4.096;8\n", "line 2: .*k: '4.096'.*thousands"),
        ('kernel,m,k,n\nmatmul,1,"4,096",8\n', "line 2: k is '4,096'.*thousands"),
        ("kernel,m,k,n\nmatmul,1,4,096,8\n", "line 2: '8' is in column 5"),
        ("kernel,m,k,n,dtpye\nmatmul,1,2,3,bf16\n", "line 2.*Did you mean 'dtype'"),
        ("kernel,m,k,M\nmatmul,1,2,3\n", "'m' appears twice"),
        ("kernel,m,k,n\n\nmatmul,1.5,2,3\n", "line 3: matmul field m: '1.5'"),
        ("m,k,n\n1,2,3\n", "needs a kernel column"),
        ("kernel,m,k,n\n", "has 0 workloads"),
        ("kernel,m\nmatmul,1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_or_wrong_tables_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"shapes é.csv.*{cause}"):
        read(tmp_path, text)


def test_a_header_in_capitals_still_names_an_expressions_inputs(tmp_path):
    (work,) = read(tmp_path, "KERNEL,EXPR,X,W\nelementwise,x*W,8x64,64\n")
    assert work == tiletune.workload("elementwise", expr="x*W", x="8x64", W=64)


def test_formulas_stay_text_and_read_back(tmp_path):
    text = write_table([{"a": "=1+1", "b": -2}, {"a": "-x", "b": "@y"}])
    assert text == "a,b\n'=1+1,-2\n'-x,'@y\n"
    (tmp_path / "t.csv").write_text(text)
    rows = read_table(tmp_path / "t.csv", lambda names: "a" in names, "a")
    assert [row.cells["a"] for row in rows] == ["=1+1", "-x"]
