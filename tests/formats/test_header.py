import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.formats.header import Entry, header
from tiletune.kernels import built_in

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs"]
HOSTILE = '*/ #error x /* /*/ "q" \\ ??/\n??) %s \u202e é\0 7\\'


def matmul(**fields):
    return built_in("matmul").workload({"m": 512, "k": 64, "n": 32} | fields)


def printed(folder, text, body, compiler=("cc", "-std=c99", "-xc")):
    (folder / "tiles.h").write_text(text)
    includes = '#include <stdio.h>\n#include "tiles.h"\n#include "tiles.h"\n'
    (folder / "main.c").write_text(f"{includes}int main(void) {{ {body} return 0; }}\n")
    subprocess.run([*compiler, *STRICT, "main.c", "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize("compiler", [("cc", "-std=c99", "-xc"), ("c++", "-xc++")])
def test_values_reach_a_c_program_unchanged(tmp_path, compiler):
    plan = {"m0": 128, "shift": -3, "bytes": {"L1": 2**40}, "tiles": [4, 5], "alpha": 0.5}
    plan |= {"note": HOSTILE, "pad": True, "none": None, "rows": [{"a": 1}], "n": 7}
    text = header([Entry(matmul(), HOSTILE, plan, [HOSTILE])])
    body = """int tiles[] = TILETUNE_TILES;
        printf("%d %d %d ", TILETUNE_M0, TILETUNE_M, 1-TILETUNE_SHIFT);
        printf("%lld %d %g ", (long long)TILETUNE_BYTES_L1, tiles[1], TILETUNE_ALPHA);
        printf("%d %d %d ", TILETUNE_PAD, TILETUNE_N, TILETUNE_WORKLOAD_N);
        printf("%s %d ", TILETUNE_DTYPE, TILETUNE_DTYPE_IS_FLOAT16);
        fwrite(TILETUNE_NOTE, 1, sizeof TILETUNE_NOTE - 1, stdout);"""
    expected = f"128 512 4 {2**40} 5 0.5 1 7 32 float16 1 {HOSTILE}"
    assert printed(tmp_path, text, body, compiler) == expected


def test_several_workloads_get_prefixes_of_their_own(tmp_path):
    entries = [
        Entry(matmul(), "chip", {"m0": 16}),
        Entry(matmul(bias=True), "chip", {"m0": 32}),
        Entry(matmul(), "chip", {"m0": 16}),
    ]
    body = """printf("%d %d", TILETUNE_MATMUL_M512_K64_N32_M0,
        TILETUNE_MATMUL_M512_K64_N32_BIASTRUE_M0);"""
    assert printed(tmp_path, header(entries), body) == "16 32"
    assert header(entries) == header(entries[:2])


def test_one_workload_on_two_devices():
    text = header([Entry(matmul(), "a100", {"m0": 16}), Entry(matmul(), "h-100", {"m0": 32})])
    assert "#define TILETUNE_MATMUL_M512_K64_N32_A100_M0 16\n" in text
    assert "#define TILETUNE_MATMUL_M512_K64_N32_H_100_M0 32\n" in text


def test_headers_of_different_workloads_do_not_hide_each_other():
    first, second = (header([Entry(matmul(m=m), "chip", {})]).splitlines()[1] for m in (1, 2))
    assert first.startswith("#ifndef ")
    assert first != second


@settings(max_examples=10)
@given(st.dictionaries(st.text("aA_-é*/", max_size=3), st.text() | st.floats()), st.text())
def test_any_names_and_text_compile(plan, note):
    text = header([Entry(matmul(), note, plan, [note])])
    names = [line.split()[1] for line in text.splitlines() if line.startswith("#define")]
    assert len(set(names)) == len(names)
    check = ["cc", "-xc", "-fsyntax-only", *STRICT, "-"]
    subprocess.run(check, input=f"{text}int x;\n".encode("ascii"), check=True)
