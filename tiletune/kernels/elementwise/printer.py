"""A program as canonical `expr` text, which parses back to the same program."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from tiletune.kernels.elementwise.program import FUNCTIONS, REQUIRED, Program, Term

_COMPARISON, _OR, _AND, _SUM, _PRODUCT, _PREFIX, _POWER, _ATOM = range(8)
_INFIX = {
    **{"less": ("<", _COMPARISON), "less_equal": ("<=", _COMPARISON)},
    **{"greater": (">", _COMPARISON), "greater_equal": (">=", _COMPARISON)},
    **{"equal": ("==", _COMPARISON), "not_equal": ("!=", _COMPARISON)},
    **{"logical_or": ("|", _OR), "logical_and": ("&", _AND), "pow": ("**", _POWER)},
    **{"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT)},
}
_PREFIXES = {"neg": "-", "logical_not": "~"}
_MAX_DEPTH = 24  # Deeper parts get a name, so that any graph prints within bounds.NESTING.


class _Text(NamedTuple):
    text: str
    precedence: int = _ATOM
    depth: int = 0

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def canonical_text(program: Program, dtype: str, renamed: Mapping[str, str] = {}) -> str:
    """Inputs of the workload's `dtype` need no declaration. Parts used twice become t0, t1, ..."""
    names = {name: renamed.get(name, name) for name in program.names()}
    statements = [
        f"{names[name]}: {program.dtypes[name]}"
        for name in names
        if program.dtypes.get(name, dtype) != dtype
    ]
    taken = set(names.values())
    temporaries = (f"t{n}" for n in itertools.count() if f"t{n}" not in taken)
    order = program.in_order()
    uses = Counter([*program.results, *(arg for at in order for arg in program.terms[at].args)])
    texts: dict[int, _Text] = {}
    for at in order:
        term = program.terms[at]
        operands = [texts[arg] for arg in term.args]
        depth = 1 + max((operand.depth for operand in operands), default=0)
        texts[at] = _term(term, operands, names)._replace(depth=depth)
        if term.op not in ("name", "number") and (uses[at] > 1 or depth > _MAX_DEPTH):
            name = next(temporaries)
            statements.append(f"{name}={texts[at].text}")
            texts[at] = _Text(name)
    return "; ".join([*statements, ", ".join(texts[at].text for at in program.results)])


def _term(term: Term, operands: list[_Text], names: Mapping[str, str]) -> _Text:
    if term.op == "name":
        return _Text(names[term.option("name")])
    if term.op == "number":
        number = term.option("number")
        return _Text(repr(number), _PREFIX if number < 0 else _ATOM)
    if term.op == "slice":
        index = ", ".join(map(_slice, term.option("slice")))
        return _Text(f"{operands[0].at_least(_ATOM)}[{index}]")
    if term.op in _PREFIXES:
        return _Text(_PREFIXES[term.op] + operands[0].at_least(_PREFIX), _PREFIX)
    if term.op in _INFIX:
        sign, precedence = _INFIX[term.op]
        left = operands[0].at_least(precedence + (precedence in (_COMPARISON, _POWER)))
        return _Text(left + sign + operands[1].at_least(precedence + 1), precedence)
    arguments = [operand.text for operand in operands]
    for key, value in term.options:
        default = FUNCTIONS[term.op].options[key]
        text = names.get(value, _option(value)) if key in ("shape", "mask") else _option(value)
        if value != default:
            arguments.append(text if default is REQUIRED else f"{key}={text}")
    return _Text(f"{term.op}({', '.join(arguments)})")


def _option(value: Any) -> str:
    return str(value[0] if isinstance(value, tuple) and len(value) == 1 else value)


def _slice(entry: tuple[int | None, ...] | None) -> str:
    if entry is None:
        return "..."
    parts = entry if entry[2] else entry[:2]
    return ":".join("" if part is None else str(part) for part in parts)
