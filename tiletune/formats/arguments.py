"""The WORKLOADS of a command line: a kernel with `field=value` pairs, or files and folders."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tiletune import bounds, kernels
from tiletune.errors import InputError, shown, unknown
from tiletune.files import blamed_on, read_json
from tiletune.formats.ranges import parse_range
from tiletune.formats.request import FileOptions, RangePoint, Request
from tiletune.kernels.base import Kernel
from tiletune.kernels.fields import Field, size

_PAIR = re.compile(r"([^\W\d]\w*)=(.*)", re.DOTALL)
_RANGE = re.compile(r"(?<![^x])[^x]*\.\.[^x]*", re.IGNORECASE)


def read_requests(
    arguments: Sequence[str], options: FileOptions, own: Mapping[str, Kernel]
) -> list[Request]:
    """`own` holds the users' kernels that may be named without their file."""
    requests: list[Request] = []
    for head, pairs in split_arguments(arguments):
        if names_kernel(head, own):
            file = head if head.lower().endswith(".toml") else None
            typed = _typed(kernels.find(head, own), pairs)
            requests += (request._replace(source=file) for request in typed)
        else:
            requests += _from_path(Path(head), pairs, options, own)
        _check_count(len(requests))
    if not any(request.use for request in requests) and (
        options.tokens or options.tp or options.dtype
    ):
        raise InputError(
            "--tokens, --tp and --dtype apply to a model's config.json. "
            "For a kernel, give fields, as in dtype=bfloat16"
        )
    return requests


def read_filter(
    arguments: Sequence[str], own: Mapping[str, Kernel]
) -> tuple[Kernel | None, dict[str, list[object]]]:
    """A kernel with some of its fields, and the values that each may have."""
    groups = split_arguments(arguments)
    if len(groups) > 1:
        raise InputError(f"give one kernel, not {', '.join(shown(head) for head, _ in groups)}")
    if not groups:
        return None, {}
    ((head, pairs),) = groups
    kernel = kernels.find(head, own)
    return kernel, allowed_values(kernel, pairs)


def allowed_values(kernel: Kernel, pairs: Mapping[str, str]) -> dict[str, list[object]]:
    allowed: dict[str, list[object]] = {}
    for name, text in pairs.items():
        field = kernel.field(name)
        with blamed_on(f"{kernel.name} field {field.name}"):
            is_range = field.parse is size and ".." in text
            values = parse_range(text) if is_range else _values(field, text)
            allowed[field.name] = [field.parse(value) for value in values]
    return allowed


def split_arguments(arguments: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    """Each kernel or path, with the pairs that follow it."""
    groups: list[tuple[str, dict[str, str]]] = []
    for argument in arguments:
        pair = _PAIR.fullmatch(argument)
        if pair is None or _exists(argument):
            groups.append((argument, {}))
        elif not groups:
            raise InputError(f"name a kernel before {shown(argument)}: {', '.join(kernels.NAMES)}")
        elif pair[1] in groups[-1][1]:
            raise InputError(f"{pair[1]} is given twice. To sweep it, write {pair[1]}=A,B")
        else:
            groups[-1][1][pair[1]] = pair[2]
    return groups


def names_kernel(word: str, own: Mapping[str, Kernel]) -> bool:
    if word.lower() in (*kernels.NAMES, *own) or word.lower().endswith(".toml"):
        return True
    return not _exists(word) and not re.search(r"[./\\]", word)


def _exists(word: str) -> bool:
    try:
        return bool(word) and Path(word).exists()
    except OSError:  # too long for a file name
        return False


def _typed(kernel: Kernel, pairs: Mapping[str, str]) -> Iterator[Request]:
    swept = {name: _values(kernel.field(name), text) for name, text in pairs.items()}
    ranged = [name for name, text in pairs.items() if kernel.field(name).is_size and ".." in text]
    sizes = _common_range(swept, ranged)
    _check_count(math.prod(map(len, swept.values())) * max(len(sizes), 1))
    for values in itertools.product(*swept.values()):
        given = dict(zip(swept, values, strict=True))
        if not sizes:
            yield Request.typed(kernel.workload(given))
        label = " ".join([kernel.name, *(f"{name}={text}" for name, text in given.items())])
        for one in sizes:
            bound = {name: _RANGE.sub(str(one), given[name]) for name in ranged}
            point = RangePoint(label, kernel.field(ranged[0]).name, one)
            yield Request.typed(kernel.workload(given | bound))._replace(point=point)


def _values(field: Field, text: str) -> list[str]:
    if not field.sweeps:
        return [text]
    values = [value.strip() for value in text.split(",")]
    if field.is_size and any(re.fullmatch(r"0\d\d", value) for value in values[1:]):
        raise InputError(
            f"{field.name}={text} looks like a number with a thousands separator. "
            "A comma separates the values of a sweep"
        )
    return values


def _common_range(swept: Mapping[str, list[str]], ranged: Sequence[str]) -> list[int]:
    """Shapes may share one range, as in `x=1..64x512 y=1..64x512`."""
    found = {
        text for name in ranged for value in swept[name] for text in _RANGE.findall(value) or [""]
    }
    if len(found) > 1:
        raise InputError(f"{', '.join(ranged)}: a workload takes one range, and no list beside it")
    return parse_range(found.pop()) if found else []


def _from_path(
    path: Path, pairs: Mapping[str, str], options: FileOptions, own: Mapping[str, Kernel]
) -> Iterable[Request]:
    for name in pairs.keys() - {"size"}:
        with blamed_on(f"after {path}"):
            raise unknown("field", name, ["size"])
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        from tiletune.formats.workload_table import read_workloads

        _refuse_size(path, pairs)
        workloads = read_workloads(path, lambda name: kernels.by_name(name, own))
        return [Request.typed(work, str(path)) for work in workloads]

    from tiletune.formats.akg.requests import description_requests, folder_requests

    if (path / "config.json").is_file() and not any(path.rglob("*.info")):
        path = path / "config.json"
    if path.is_dir():
        return folder_requests(path, pairs.get("size"), options.context)
    raw = read_json(path)
    if isinstance(raw, dict) and not {"op_desc", "output_desc", "process"} & raw.keys():
        from tiletune.formats.model import model_requests

        _refuse_size(path, pairs)
        with blamed_on(path):
            return model_requests(raw, str(path), options)
    with blamed_on(path):
        return description_requests(raw, str(path), pairs.get("size"), options.context)


def _refuse_size(path: Path, pairs: Mapping[str, str]) -> None:
    if "size" in pairs:
        raise InputError(f"after {path}: size= applies to kernel descriptions only")


def _check_count(count: int) -> None:
    if count > bounds.SWEEP:
        raise InputError(f"{count} workloads are over the limit of {bounds.SWEEP} in one command")
