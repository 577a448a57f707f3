"""The caller's tensors during trials: putting them back, and comparing what configs write."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

Tolerance = float | Mapping[str, float] | None

# By the coarsest floats in a launch. Sums in another order, or of rounded parts, stay below these.
_BY_EPSILON = {2**-52: 1e-6, 2**-23: 2e-3, 2**-10: 1e-2}
_COARSE = 3e-2
_EIGHT_BITS = 0.25  # a step of their own
_PIECE = 2**22  # elements compared at once, which bounds the memory
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Tensors:
    """Keeps a copy of every tensor among the arguments."""

    def __init__(self, arguments: Mapping[str, Any], tolerance: Tolerance) -> None:
        self._live = {
            (name, position): _writable(tensor)
            for name, value in arguments.items()
            for position, tensor in enumerate(_tensors_in(value))
            if tensor.numel() and not tensor.is_meta
        }
        self._saved = {place: _copy(tensor) for place, tensor in self._live.items()}
        self._expected: dict[tuple[str, int], torch.Tensor] = {}
        self._tolerance = tolerance
        self.blanked: list[tuple[str, int]] = []
        """Outputs that held their result already, and start from zeros to show who writes them."""
        self.unchecked: set[str] = set()

    @property
    def has_outputs(self) -> bool:
        return bool(self._expected)

    def floats(self) -> list[tuple[str, int]]:
        return [place for place, tensor in self._live.items() if tensor.is_floating_point()]

    def restore(self) -> None:
        with torch.inference_mode():
            for place, tensor in self._live.items():
                if not _same(tensor, self._saved[place]):
                    tensor.copy_(self._saved[place])

    def blank(self) -> None:
        with torch.inference_mode():
            for place in self.blanked:
                _bits(self._live[place]).zero_()

    def is_blank(self, place: tuple[str, int]) -> bool:
        return not _bits(self._live[place]).any()

    def expect(self) -> None:
        """What the tensors hold now is what every config has to leave."""
        self._expected = {
            place: _copy(tensor)
            for place, tensor in self._live.items()
            if place in self.blanked or not _same(tensor, self._saved[place])
        }

    def faults(self) -> dict[str, str]:
        """Argument -> how it differs from what is expected."""
        found = {}
        for place, tensor in self._live.items():
            name, saved = place[0], self._saved[place]
            expected, tolerance = self._expected.get(place, saved), self._tolerance_of(place)
            if name in self.unchecked or tolerance == math.inf or _same(tensor, expected):
                continue
            scale = _mean_size(expected, None if place in self.blanked else saved)
            if wrong := _count_wrong(tensor, expected, tolerance, scale):
                found[name] = f"{wrong} of {tensor.numel()} values of {name}"
        return found

    def _tolerance_of(self, place: tuple[str, int]) -> float:
        given, tensor = self._tolerance, self._live[place]
        if (chosen := given.get(place[0]) if isinstance(given, Mapping) else given) is not None:
            return chosen
        if not tensor.is_floating_point():
            return 0.0
        if tensor.element_size() == 1:
            return _EIGHT_BITS
        epsilon = max(torch.finfo(self._live[one].dtype).eps for one in self.floats())
        return _BY_EPSILON.get(epsilon, _COARSE)


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for one in value:
            yield from _tensors_in(one)
    elif hasattr(value, "base"):  # a descriptor, or what `triton.reinterpret` gives
        yield from _tensors_in(value.base)


def _writable(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, unknown to autograd, with each broadcast element once."""
    sizes = [
        size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    return torch.atleast_1d(tensor.data.as_strided(sizes, tensor.stride()))


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    try:
        return tensor.clone()
    except torch.OutOfMemoryError:
        return tensor.cpu()


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_BITS[tensor.element_size()])


def _pieces(*tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    """Of equal shapes, on the device of the first."""
    first = tensors[0]
    axis = max(range(first.dim()), key=first.size)
    length = max(_PIECE * first.size(axis) // first.numel(), 1)
    for pieces in zip(*(tensor.split(length, axis) for tensor in tensors), strict=True):
        yield [piece.to(first.device) for piece in pieces]


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return all(torch.equal(*pair) for pair in _pieces(_bits(a), _bits(b)))


def _mean_size(expected: torch.Tensor, before: torch.Tensor | None) -> float:
    """Of the values that were written. The rest of an empty tensor may hold anything."""
    total, count = 0.0, 0
    for new, *old in _pieces(expected, *([] if before is None else [before])):
        sizes = _wide(new).abs()
        written = sizes.isfinite() & (_bits(new) != _bits(old[0]) if old else True)
        total, count = total + float(sizes[written].sum()), count + int(written.sum())
    return total / max(count, 1)


def _count_wrong(found: torch.Tensor, expected: torch.Tensor, share: float, scale: float) -> int:
    wrong = 0
    for ours, theirs in _pieces(found, expected):
        differs = _bits(ours) != _bits(theirs)
        if share or ours.is_floating_point():
            differs &= ~_wide(ours).isclose(_wide(theirs), share, share * scale, equal_nan=True)
        wrong += int(differs.sum())
    return wrong


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()
