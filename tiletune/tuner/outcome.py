"""What became of each request."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from tiletune.devices.base import Device
from tiletune.errors import InputError
from tiletune.formats.request import Request
from tiletune.kernels.space import Space
from tiletune.repository.answer import Answer

Status = Literal["tuned", "kept", "skipped", "failed"]


class Outcome(NamedTuple):
    request: Request
    device: str
    answer: Answer | None = None
    status: Status | None = None
    """None for a lookup that was answered."""
    reason: str | None = None
    akg_attrs: dict[str, Any] | None = None

    @classmethod
    def unanswered(cls, request: Request, device: Device) -> "Outcome":
        if request.workload is not None:
            return cls(request, device.name)
        status: Status = "skipped" if request.skipped else "failed"
        return cls(request, device.name, None, status, request.skipped or request.error)

    def as_json(self) -> dict[str, Any]:
        """The object that `--json` prints. docs/formats.md lists its fields."""
        request, answer = self.request, self.answer
        work = request.workload
        values = _answer_values(answer) if answer else [None] * len(_ANSWER_FIELDS)
        return {
            "kernel": work and work.kernel,
            "workload": work and dict(work.fields),
            "device": self.device,
            **dict(zip(_ANSWER_FIELDS, values, strict=True)),
            "akg_key": request.akg_key and request.akg_key._asdict(),
            "akg_attrs": self.akg_attrs,
            "source": request.source,
            "use": request.use and request.use._asdict(),
            "status": self.status,
            "reason": self.reason,
            "error": self.reason if self.status == "failed" else None,
            "notes": list(answer.notes) if answer else [],
        }


_ANSWER_FIELDS = (
    *("config", "plan", "time_us", "default_time_us", "evidence", "match"),
    *("time_evidence", "spread", "pinned", "stale", "neighbour"),
)
_answer_values = attrgetter(*_ANSWER_FIELDS)


def open_space(request: Request, device: Device) -> Space | Outcome:
    """The request's space, or the outcome of one that has none."""
    if request.workload is None:
        return Outcome.unanswered(request, device)
    if request.description is not None and device.target != "ascend":
        reason = f"a description for Ascend, not for {device.name}"
        return Outcome(request, device.name, None, "skipped", reason)
    try:
        space = Space.of(request.workload, device)
        space.default()
    except InputError as error:
        return Outcome(request, device.name, None, "failed", str(error))
    return space


def refuse_unfit(requests: Iterable[Request], device: Device) -> None:
    """A typed workload that no config fits is bad input, found before anything is stored.

    One from a file only fails, so that the rest of the file is done.
    """
    for request in requests:
        if request.workload is not None and request.is_typed:
            opened = open_space(request, device)
            if isinstance(opened, Outcome):
                raise InputError(f"{request.label} on {device.name}: {opened.reason}")
