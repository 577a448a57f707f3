import os
import sys

import pytest

from tiletune.devices.cpu import host
from tiletune.devices.cpu.description import from_cpuinfo, from_sysctl
from tiletune.errors import InputError

XEON = """processor\t: 0
cpu family\t: 6
model\t\t: 85
model name\t: Intel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz
flags\t\t: fpu sse2 fma avx2 avx512f
"""
GRAVITON = "Features\t: fp asimd sve\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n"
APPLE = """hw.optional.neon: 1
hw.optional.avx512f: 0
hw.l1dcachesize: 65536
hw.l2cachesize: 4194304
machdep.cpu.brand_string: Apple M2 Pro
"""


def test_the_name_gives_model_instruction_set_caches_and_threads(tmp_path):
    caches = [(1, "Data", 32), (1, "Instruction", 64), (2, "Unified", 1024), (3, "Unified", 28160)]
    for number, (level, kind, kib) in enumerate(caches):
        index = tmp_path / f"index{number}"
        index.mkdir()
        for name, text in {"level": level, "type": kind, "size": f"{kib}K"}.items():
            (index / name).write_text(f"{text}\n")
    xeon = from_cpuinfo(XEON, tmp_path, 20)
    assert xeon.name == "intel-xeon-gold-6148-6-85-avx512-32k-1m-28160k-20t"
    assert (xeon.lanes, xeon.registers) == (16, 32)
    assert xeon.fingerprint != from_cpuinfo(XEON, tmp_path, 10).fingerprint


@pytest.mark.parametrize(
    ("cpuinfo", "isa"),
    [
        (GRAVITON, "neon"),
        ("flags: avx2 fma", "avx2"),
        ("flags: sse2 avx", "generic"),
        ("", "generic"),
    ],
)
def test_a_system_that_hides_its_caches_gets_modest_ones(tmp_path, cpuinfo, isa):
    assert from_cpuinfo(cpuinfo, tmp_path, 1).name.endswith(f"-{isa}-32k-512k-1t")


def test_macos():
    assert from_sysctl(APPLE, 10).name == "apple-m2-pro-neon-64k-4m-10t"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has an affinity mask")
def test_threads_follow_the_variable_or_else_the_affinity_mask(monkeypatch):
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert host().threads == 1
        monkeypatch.setenv("TILETUNE_THREADS", " 5 ")
        assert host().name.endswith("-5t")
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("text", ["0", "-1", "two", "1025", "2.5", "9" * 5000], ids=lambda t: t[:5])
def test_a_bad_thread_count_is_refused(monkeypatch, text):
    monkeypatch.setenv("TILETUNE_THREADS", text)
    with pytest.raises(InputError, match=r"TILETUNE_THREADS is .* from 1 to 1024"):
        host()
