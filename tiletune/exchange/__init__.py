"""Records in and out. A format is one file here and a line in `FORMATS`."""

from importlib import import_module
from typing import NamedTuple

from tiletune.exchange.base import Input, Options, Written
from tiletune.repository.records import Contents
from tiletune.repository.rules.failures import without_failing


class Format(NamedTuple):
    """Its module has `read(Input, Options) -> Contents | None`, which gives None for another
    format's file, or `write(Contents, Options) -> Written`, or both."""

    module: str
    about: str
    reads: bool = False
    writes: bool = True
    one_device: bool = False
    """An export is for one device, the usual one unless another is named."""
    whole: bool = False
    """It is no compiler's file, so it may hold a config whose latest trial failed."""
    media_type: str | None = None
    """None for what a server cannot send as one text."""


# Files are offered to the readers in this order.
FORMATS = {
    "cann": Format("cann", "one device, a folder for TUNE_BANK_PATH", reads=True, one_device=True),
    "mstuner": Format("mstuner", "its times", reads=True, writes=False),
    "json": Format("json", "everything", reads=True, whole=True, media_type="application/json"),
    "vllm": Format("vllm", "a folder for VLLM_TUNED_CONFIG_FOLDER", reads=True),
    "sglang": Format("sglang", "a folder for SGLANG_MOE_CONFIG_DIR"),
    "akg": Format(
        "akg",
        "one device, for MS_GRAPH_KERNEL_TILING",
        reads=True,
        one_device=True,
        media_type="application/json",
    ),
    "csv": Format("csv", "the records", whole=True, media_type="text/csv"),
    "optuna": Format("optuna", "measured trials, as studies for its dashboard", whole=True),
}
WRITTEN = tuple(name for name, one in FORMATS.items() if one.writes)


def read(given: Input, options: Options) -> Contents | None:
    """None if no format knows the input."""
    for one in FORMATS.values():
        found: Contents | None = None
        if one.reads:
            found = import_module(f"{__name__}.{one.module}").read(given, options)
        if found is not None:
            return found
    return None


def write(name: str, contents: Contents, options: Options) -> Written:
    kind = FORMATS[name]
    contents, failing = (contents, []) if kind.whole else without_failing(contents)
    written: Written = import_module(f"{__name__}.{kind.module}").write(contents, options)
    left_out = [
        f"left out {record.subject.text}: its config failed its latest trial: {reason}"
        for record, reason in failing
    ]
    return written._replace(warnings=[*left_out, *written.warnings])
