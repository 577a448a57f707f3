"""From a lookup to an artefact: a plan, a C header, a dispatch table, C source or a function."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tiletune.devices.base import Device
from tiletune.errors import InputError, warn
from tiletune.formats.akg import tree
from tiletune.formats.akg.key import Key
from tiletune.formats.request import Request
from tiletune.repository.answer import Answer, space_of
from tiletune.repository.interface import Source


@dataclass(frozen=True)
class Build(Answer):
    """An answer that can be called, where the device is this machine's CPU."""

    _function: Callable[..., Any] | None = field(default=None, repr=False, compare=False)

    def __call__(self, *arrays: Any, **named: Any) -> Any:
        return self._kernel()(*arrays, **named)

    def pack(self, weights: Any) -> Any:
        """A matmul's constant B, packed once. Pass the result in its place."""
        pack = getattr(self._kernel(), "pack", None)
        if pack is None:
            raise InputError(f"{self.workload.kernel} has no weights to pack")
        return pack(weights)

    def _kernel(self) -> Callable[..., Any]:
        if self._function is None:
            raise InputError(
                f"{self.workload.kernel} on {self.device} cannot run in this process. Use its "
                ".plan, or build a built-in kernel for device='cpu'"
            )
        return self._function


def build(answer: Answer) -> Build:
    code = space_of(answer).code
    return Build(**vars(answer), _function=code.function(answer.config) if code else None)


def plan_json(answers: Sequence[Answer]) -> str:
    """An object, or an array for several. It holds no times, which would cause rebuilds."""
    plans = [
        {
            "kernel": answer.workload.kernel,
            "workload": dict(answer.workload.fields),
            "device": answer.device,
            "match": answer.match,
            "evidence": answer.evidence,
            "config": dict(answer.config),
            **answer.plan,
        }
        for answer in answers
    ]
    return _json(plans[0] if len(plans) == 1 else plans)


def header_text(answers: Sequence[Answer]) -> str:
    from tiletune.formats.header import Entry, header

    return header(
        [
            Entry(one.workload, one.device, one.plan, [*filter(None, (one.match, one.evidence))])
            for one in answers
        ]
    )


def source_text(answers: Sequence[Answer]) -> str:
    if len(answers) != 1:
        raise InputError(f"--emit source takes one workload, not {len(answers)}")
    (answer,) = answers
    if (code := space_of(answer).code) is None:
        raise InputError(f"there is no C source for {answer.workload.kernel} on {answer.device}")
    return code.source(answer.config)


def dispatch_text(
    source: Source,
    requests: Sequence[Request],
    answers: Sequence[Answer],
    emit: str,
    max_loss: float,
) -> str:
    from tiletune.formats.dispatch_header import dispatch_header
    from tiletune.repository.dispatch import dispatch_table
    from tiletune.repository.records import Subject

    points = [request.point for request in requests if request.point]
    if len(points) < len(requests) or len({point.label for point in points}) > 1:
        raise InputError(
            "a dispatch table is built for one range, with no other workload beside it"
        )
    if emit not in ("plan", "header"):
        raise InputError(f"a range is built as --emit plan or header, not {emit}")
    segments = dispatch_table(
        [point.size for point in points],
        answers,
        max_loss,
        lambda answer: source.reader().runs(Subject.of(answer.workload, answer.device)),
    )
    label, dynamic, device = points[0].label, points[0].field, answers[0].device
    kinds = sorted({str(answer.time_evidence) for answer in answers if answer.time_evidence})
    untuned = sum(answer.match != "exact" for answer in answers)
    if emit == "header":
        about = f"{label} on {device}: within {max_loss:.1%} of each size's best config"
        about += f", as {' or '.join(kinds) or 'stored'}"
        if untuned:
            about += f". {untuned} of {len(answers)} sizes are not tuned, so their best is unknown"
        return dispatch_header(about, dynamic, [segment[:3] for segment in segments])
    return _json(
        {
            "kernel": answers[0].workload.kernel,
            "range": label,
            "field": dynamic,
            "device": device,
            "max_loss": max_loss,
            "loss_evidence": kinds,
            "untuned_sizes": untuned,
            "entries": [segment._asdict() for segment in segments],
        }
    )


def tiling_info_json(source: Source, request: Request, device: Device, cores: int | None) -> str:
    """What AKG's library path would compute from an export of this repository."""
    from tiletune.formats.akg.tiling_info import tiling_info

    if request.description is None or request.akg_key is None:
        raise InputError("--emit akg takes one AKG kernel description (.info)")
    key = request.akg_key
    dim = tree.library_attrs(exported_tree(source, device, key), key).get("dim")
    cube_cores: int = getattr(device, "cube_cores", 0)
    info = tiling_info(key, request.description.arch, dim, cube_cores if cores is None else cores)
    for quirk in _quirks(request, key, info, cores):
        warn(quirk)
    return _json(info)


def exported_tree(source: Source, device: Device, key: Key) -> tree.Tree:
    """The part of an AKG export that decides what AKG finds under one key."""
    from tiletune.repository.akg_export import AkgExport
    from tiletune.repository.precedence import Spaces

    contents = source.reader().akg_contents(device.name, key)
    return AkgExport(contents, Spaces({}, device)).tree


def _quirks(
    request: Request, key: Key, info: Mapping[str, Any], cores: int | None
) -> Iterator[str]:
    from tiletune.formats.akg.tiling_info import quirks

    if request.description is not None and not request.description.library:
        yield "the description has no enable_cce_lib, so AKG takes its polyhedral path instead"
    yield from quirks(key, request.workload)
    if info.get("op_type") == "MatMul" and info["use_repo"] and "swizzlDirect" not in info:
        yield "the dim has fewer than five groups, on which AKG aborts"
    if "blockDim" in info and cores is None:
        yield "blockDim uses the cube cores; a fresh AKG process counts vector cores (see --cores)"


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"
