"""Reading a kernel's TOML file."""

import glob
import keyword
import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tiletune import bounds, kernels
from tiletune.devices import command
from tiletune.errors import InputError, shown, unknown
from tiletune.files import blamed_on, read_toml
from tiletune.kernels import fields
from tiletune.kernels.fields import Field, Value
from tiletune.kernels.own import expression, scalars
from tiletune.kernels.own.expression import Expression
from tiletune.kernels.own.kernel import OwnKernel, Parameter

_SECTIONS = (
    "name",
    "about",
    "sources",
    "fields",
    "parameters",
    "derived",
    "constraints",
    "measure",
)
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_KERNEL_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
# Placeholders, keys of the plan file, and constants in expressions.
_RESERVED = ("header", "plan", "kernel", "workload", "device", "config", "true", "false")
_MOST_PARAMETERS = 32  # Each is an axis of one NumPy array.
_MOST_ENTRIES = 256  # in any other table


def load_kernel(path: Path) -> OwnKernel:
    """Raises `InputError` with the file, the key and what is allowed."""
    document = read_toml(path)
    with blamed_on(path):
        top = _keys(document, _SECTIONS)
        own_fields = _each(top, "fields", _field)
        declared = _each(top, "parameters", lambda name, value: _parameter(value))
        _check_size(declared)
        _check_names([*own_fields, *declared, *_table(top.get("derived", {}), "derived")])
        kinds = {name: kind for name, (_, kind) in own_fields.items()}
        kinds |= {name: type(one.values[0]) for name, one in declared.items()}
        derived = _each(top, "derived", partial(_derived, kinds))
        folder = path.absolute().parent
        about = {name: one.about for name, one in declared.items()}
        return OwnKernel(
            name=_kernel_name(top.get("name")),
            about=scalars.text(top.get("about", "")),
            fields=tuple(field for field, _ in own_fields.values()),
            parameters={"any device": about},
            declared=declared,
            derived=derived,
            constraints=_each(top, "constraints", lambda name, text: _constraint(text, kinds)),
            commands=_lower_case(_each(top, "measure", lambda name, value: _command(value))),
            folder=folder,
            sources=_sources(top.get("sources", []), folder),
        )


def _field(name: str, declaration: object) -> tuple[Field, type]:
    """`"size"`, a list of choices, or a table with either and a default."""
    if not isinstance(declaration, dict):
        declaration = {"values" if isinstance(declaration, list) else "type": declaration}
    table = _keys(declaration, ("type", "values", "default", "about"))
    parse: Callable[[object], Value]
    if "values" in table:
        choices = scalars.listed(table["values"])
        parse, kind = partial(scalars.one_of, choices), type(choices[0])
    elif (type_name := str(table.get("type", "size")).lower()) in scalars.TYPES:
        parse, kind = scalars.TYPES[type_name]
    else:
        raise unknown("type", table["type"], scalars.TYPES)
    with blamed_on("default"):
        default = parse(table["default"]) if "default" in table else None
    return Field(name, parse, scalars.text(table.get("about", "")), default), kind


def _parameter(declaration: object) -> Parameter:
    """A list of values, or a table with `values` or a range, and a default."""
    if not isinstance(declaration, dict):
        declaration = {"values": declaration}
    table = _keys(declaration, ("values", "from", "to", "step", "default", "about"))
    given = table.keys() & {"values", "from", "to", "step"}
    if given == {"values"}:
        values = scalars.listed(table["values"])
    elif given - {"step"} == {"from", "to"}:
        first, last, step = (
            scalars.integer(table["from"]),
            scalars.integer(table["to"]),
            table.get("step", 1),
        )
        values = scalars.listed(
            list(range(first, last + 1, fields.size(step))[: scalars.MOST_VALUES + 1])
        )
    else:
        raise InputError("give either values = [...], or from, to and an optional step")
    with blamed_on("default"):
        default = scalars.one_of(values, table["default"]) if "default" in table else None
    return Parameter(
        values, default, scalars.text(table.get("about", f"one of {shown(list(values))}"))
    )


def _derived(kinds: dict[str, type], name: str, text: object) -> Expression:
    """Adds the name to `kinds`, for the expressions after it."""
    parsed = expression.parse(text, kinds)
    kinds[name] = parsed.kind
    return parsed


def _constraint(text: object, kinds: Mapping[str, type]) -> Expression:
    parsed = expression.parse(text, kinds)
    if parsed.kind is not bool:
        raise InputError(f"{shown(text)} is no condition, such as a <= b or a % b == 0")
    return parsed


def _command(value: object) -> tuple[str, ...]:
    if isinstance(value, list) and value:
        return tuple(map(scalars.text, value))
    return tuple(command.split(scalars.text(value)))


def _sources(patterns: object, folder: Path) -> tuple[str, ...]:
    found: set[str] = set()
    with blamed_on("sources"):
        for pattern in map(scalars.text, patterns if isinstance(patterns, list) else [patterns]):
            # Path.glob takes no absolute pattern.
            names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
            files = {name for name in names if (folder / name).is_file()}
            if not files:
                raise InputError(f"no file matches {shown(pattern)} in {folder}")
            found |= files
    return tuple(sorted(found))


def _kernel_name(value: object) -> str:
    name = value.strip().lower() if isinstance(value, str) else ""
    if not _KERNEL_NAME.fullmatch(name):
        given = "missing" if value is None else shown(value)
        raise InputError(f'name is {given}. Use a to z, then also digits, _ or -: name = "blur"')
    if name.replace("-", "_") in kernels.NAMES:
        raise InputError(f"name: {name!r} is a built-in kernel. Choose another, like my_{name}")
    return name


def _check_size(declared: Mapping[str, Parameter]) -> None:
    if not 1 <= len(declared) <= _MOST_PARAMETERS:
        raise InputError(f"[parameters] has {len(declared)} entries; give 1 to {_MOST_PARAMETERS}")
    combinations = math.prod(len(one.values) for one in declared.values())
    if combinations > bounds.SPACE:
        raise InputError(
            f"[parameters] make {combinations} combinations, over the limit of {bounds.SPACE}"
        )


def _check_names(names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if not _NAME.fullmatch(name):
            raise InputError(f"the name {shown(name)} must be a letter, then letters, digits or _")
        if name.lower() in _RESERVED or keyword.iskeyword(name):
            raise InputError(f"the name {name!r} is reserved. Choose another")
        if name.lower() in seen:
            raise InputError(f"the name {name!r} is declared twice (letter case does not count)")
        seen.add(name.lower())


def _each(top: Mapping[str, Any], section: str, read: Callable[[str, Any], Any]) -> dict[str, Any]:
    entries = {}
    for name, value in _table(top.get(section, {}), section).items():
        with blamed_on(f"{section}.{name}"):
            entries[name] = read(name, value)
    return entries


def _table(value: object, section: str) -> dict[str, Any]:
    if not isinstance(value, dict) or len(value) > _MOST_ENTRIES:
        raise InputError(
            f"{section} must be a table, [{section}], of up to {_MOST_ENTRIES} name = value lines"
        )
    return value


def _keys(table: Mapping[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
    lowered = _lower_case(table)
    for key in lowered:
        if key not in allowed:
            raise unknown("key", key, allowed)
    return lowered


def _lower_case(table: Mapping[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"two of the keys {shown(list(table))} differ only in letter case")
    return lowered
