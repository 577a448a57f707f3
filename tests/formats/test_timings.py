import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletune import devices
from tiletune.errors import InputError
from tiletune.formats.profiler import profiled_workload
from tiletune.formats.timings import read_timings

CHIP = devices.find("ascend910b2")
OPERANDS = [f"{s} {w}" for s in ("Input", "Output") for w in ("Shapes", "Data Types", "Formats")]
SQUARE = "kernel,m,k,n,time_us"


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "times.csv").write_bytes(text.encode())
        return read_timings(tmp_path / "times.csv", CHIP)

    return run


def profile(*rows, header=("Type", "Duration(us)", "Accelerator Core")):
    """Rows of operator, input shapes, type, output shape and optionally formats."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*header, "Start Time(us)", *OPERANDS])
    for operator, shapes, dtype, output, *layouts in rows:
        count = shapes.count(";") + 1
        inputs = [f'"{shapes}"', ";".join([dtype] * count), ";".join(layouts or ["ND"] * count)]
        start = [operator, "12.500", "AI_CORE", "1700000000000000.125\t"]
        writer.writerow([*start, *inputs, f'"{output}"', dtype, "ND"])
    return text.getvalue()


def test_a_table_with_and_without_configs(read):
    found = read(
        "kernel,num_tokens,num_heads,head_size,context,HeadSplit,time_us,note\n"
        "paged_attention,8,32,128,512,4,61.5,mine\n"
        "paged_attention,8,32,128,512,,58,the vendor's\n"
        "reshape_and_cache,8,32,128,,,,not timed yet\n"
    )
    assert [t[1:] for t in found.timings] == [({"headSplit": 4}, 61.5), (None, 58.0)]
    assert found.timings[0].workload["context"] == 512
    assert found.skipped == {"time_us is empty": 1}


def test_an_expressions_inputs_and_tiles_are_told_apart(read):
    text = "kernel,expr,X,y,tile0,double_buffer,time_us\nelementwise,X+y,8192,8192,512,1,3.5"
    (timing,) = read(text).timings
    assert (timing.workload["X"], timing.config) == ((8192,), {"tile0": 512, "double_buffer": 1})


def test_as_a_european_spreadsheet_saves_it(read):
    saved = read("\ufeffKernel;M;K;N;Time us\r\nMatMul;16;64;64;5,25\r\n")
    assert saved == read(f"{SQUARE}\nmatmul,16,64,64,5.25\n")


def test_only_measurements_on_this_chip_count(read):
    config = '"m0=16,k0=64,n0=32,swizzlCount=1,swizzlDirect=0"'
    found = read(
        f"{SQUARE},evidence,device,config\n"
        f"matmul,16,64,64,5,measured,910B2,{config}\n"
        f"matmul,16,64,64,6,predicted,ascend910b2,{config}\n"
        f"matmul,16,64,64,7,measured,cpu,{config}\n"
    )
    assert [(timing.config["n0"], timing.time_us) for timing in found.timings] == [(32, 5)]
    assert found.skipped == {"the time is predicted, not measured": 1, "timed on 'cpu'": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kernel,m,k,n\nmatmul,1,2,3", "needs kernel and time_us columns"),
        (f"{SQUARE}\nmatmul,16,64,64,-1", "line 2: time_us: '-1' is not a number above 0"),
        (f"{SQUARE}\nmatmul,16,64,64,nan", "line 2: time_us"),
        (f"{SQUARE}\nmatmul,16,64,64,1e300", "line 2: time_us"),
        (f"{SQUARE},dtpye\nmatmul,16,64,64,5,bf16", "column 'dtpye'. Did you mean 'dtype'"),
        (f"{SQUARE},m0\nmatmul,16,64,64,5,16", "needs m0, k0, n0"),
        (f"{SQUARE},config\nmatmul,16,64,64,5,fast", "config"),
        (f"{SQUARE},m0,k0,n0,swizzlCount,swizzlDirect\nmatmul,9,9,9,5,256,16,256,1,0", "L0C"),
        ("Type,Duration(us)\nMatMulV2,5.0", "no Input Shapes"),
    ],
)
def test_mistakes(read, text, message):
    with pytest.raises(InputError, match=rf"times\.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (("MatMulV2", "12,256;512,256", "FLOAT16", "12,512"), "m=12 k=256 n=512 trans_b=true"),
        (("MatMulV3", "12,256;256,512;", "DT_BF16", "12,512"), "m=12 k=256 n=512 dtype=bfloat16"),
        (("MatMul", "64,32;64,48;48", "FLOAT16", "32,48"), "m=32 k=64 n=48 trans_a=true bias=true"),
        (("BatchMatMulV2", "2,3,8,16;2,3,16,32", "FLOAT16", "2,3,8,32"), "m=8 k=16 n=32 batch=6"),
        (("BatchMatMulV2", "6,8,16;16,32", "FLOAT16", "6,8,32"), "m=48 k=16 n=32"),
        (
            ("MatMulV2", "5,64;3,4,16,16", "FLOAT16", "5,40", "ND", "FRACTAL_NZ"),
            "m=5 k=64 n=40 b_format=nz",
        ),
        (
            ("ScatterPaKvCache", "12,4,128;9,128,4,128;12", "FLOAT16", "9,128,4,128"),
            "num_tokens=12 num_heads=4 head_size=128",
        ),
        (("Mul", "8,128;", "FLOAT16", "8,128"), "expr='x*y' x=8x128 y=1"),
    ],
)
def test_profiled_operators(read, row, expected):
    (timing,) = read(profile(row)).timings
    assert timing[1:] == (None, 12.5)
    assert "".join(timing.workload.arguments()).replace(" ", "") == expected.replace(" ", "")


def test_the_rest_of_a_profile_is_counted(read):
    matmul = ("MatMulV2", "12,256;512,256", "FLOAT16", "12,512")
    rows = [matmul, ("RmsNorm", "8,8", "FLOAT", "8,8"), ("MatMul", "3,4;5,6", "FLOAT16", "3,6")]
    found = read(profile(*rows, matmul, header=("OP Type", "Task Duration(us)", "Task Type")))
    assert len(found.timings) == 2
    assert found.skipped == {"other operators": 1, "MatMul: its shapes do not multiply": 1}


@given(
    st.sampled_from(["MatMulV2", "Add", "Cast", "ScatterPaKvCache"]),
    st.lists(st.lists(st.sampled_from(["16", "16", "3", "0", "-1", "x"]), max_size=5), max_size=3),
    st.sampled_from(["FLOAT", "DT_BF16", "INT8", "DT_UNDEFINED", ""]),
    st.sampled_from(["ND", "FRACTAL_NZ"]),
)
def test_any_operands_give_a_workload_or_a_reason(operator, shapes, dtype, layout):
    columns = (
        ";".join(map(",".join, shapes)),
        *(";".join([v] * len(shapes)) for v in (dtype, layout)),
    )
    names = [name.lower().replace(" ", "_") for name in OPERANDS]
    with contextlib.suppress(InputError):
        assert profiled_workload(operator, dict(zip(names, columns * 2, strict=True))).key
