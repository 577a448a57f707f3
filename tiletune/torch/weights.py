"""A weight that exists only in packed form, and still behaves as the tensor that it was."""

import itertools
import weakref
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

Tensor = Any

LIBRARY = torch.library.Library("tiletune", "DEF")
_stores: "weakref.WeakValueDictionary[int, Store]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Store:
    """The one copy of a weight. `kernel` is a build of its matmul."""

    def __init__(self, kernel: Any, weight: Tensor) -> None:
        self._kernel, self._dtype = kernel, weight.dtype
        self.is_transposed = not kernel.workload["trans_b"]
        self._is_int8 = kernel.workload["weight_dtype"] == "int8"
        self.saved: Any = lambda: None
        """The copy that was last put in a state dict, while that lives."""
        self.write(weight)
        self.number = next(_numbers)
        _stores[self.number] = self

    def write(self, weight: Tensor) -> None:
        weight, scale = weight.plain() if type(weight) is PackedWeight else weight.detach(), None
        if self._is_int8:
            axis = 0 if self.is_transposed else 1
            largest = torch.maximum(weight.amax(axis, True), -weight.amin(axis, True))
            scale = (largest.float() / 127).clamp_min(torch.finfo(torch.float32).tiny)
            weight, scale = (weight / scale).round_().to(torch.int8), scale.flatten()
        weight = weight.contiguous()
        # One that is mapped from a file may start at any byte.
        is_aligned = weight.data_ptr() % weight.element_size() == 0
        panels = self._kernel.pack(weight if is_aligned else weight.clone())
        # One value, so that a call which holds it keeps alive what the addresses point to.
        addresses = panels.values.ctypes.data, *([] if scale is None else [scale.data_ptr()])
        self.packed = addresses, panels, scale

    def channels(self, which: Tensor = None) -> Tensor:
        """The weights of these output channels, or of all, one to a row."""
        _, panels, scale = self.packed
        values = panels.unpack(None if which is None else which.numpy())
        rows = torch.from_numpy(values)
        if scale is not None:
            return (rows * (scale if which is None else scale[which])[..., None]).to(self._dtype)
        return rows.view(self._dtype) if values.dtype == np.uint16 else rows

    def read(self) -> Tensor:
        return self.channels().t().contiguous() if self.is_transposed else self.channels()


class PackedWeight(torch.Tensor):
    """A packed weight, or a view of one. An op that reads it gets an unpacked copy, and one that
    writes to that copy has it packed again."""

    ticket: Tensor
    """The number of its store. To `torch.compile`, which looks into tensors, it is the data."""
    whole_shape: tuple[int, ...]
    store: Any
    """None while `torch.compile` traces."""
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, ticket: Tensor, whole_shape: tuple[int, ...], *layout: Any) -> Any:
        dtype, *strided = layout
        self = torch.Tensor._make_wrapper_subclass(cls, *strided, dtype=dtype, device="cpu")
        self.ticket, self.whole_shape = ticket, whole_shape
        self.store = _stores.get(getattr(ticket, "number", -1))
        return self

    @classmethod
    def parameter(cls, store: Store, like: Tensor, requires_grad: bool) -> Tensor:
        with torch.inference_mode(False):
            ticket, shape = torch.tensor(store.number, device="cpu"), tuple(like.shape)
            ticket.number = store.number
            packed = cls(ticket, shape, like.dtype, shape, (shape[1], 1), 0)
            return torch.nn.Parameter(packed, requires_grad)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["ticket"], (self.whole_shape, self.dtype, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(inner: Any, context: Any, shape: Any, strides: Any) -> Tensor:
        whole_shape, dtype, offset = context
        return PackedWeight(inner["ticket"], whole_shape, dtype, shape, strides, offset)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # In inference mode, ops arrive that may or may not give a view, such as reshape.
        if (decomposed := op.decompose(*args, **kwargs)) is not NotImplemented:
            return decomposed
        first = args[0]
        if isinstance(first, cls):
            if op.is_view and op is not torch.ops.aten.view.dtype:
                return first._viewed(op, args[1:], kwargs)
            if op is torch.ops.aten.embedding.default and first._has_channels_as_rows():
                return first.store.channels(args[1])
            if torch.Tag.inplace_view in op.tags:
                raise RuntimeError(f"{op} cannot reshape a weight that tiletune has packed")
        return _on_copies(op, args, kwargs)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        """As `Module.to` does. A weight of another kind becomes an ordinary parameter again."""
        if (value.shape, value.dtype, value.device) != (self.shape, self.dtype, self.device):
            torch.utils.swap_tensors(self, torch.nn.Parameter(value, self.requires_grad))
        elif value is not self:
            with torch.no_grad():
                self.copy_(value)

    def plain(self) -> Tensor:
        return self._within(self._whole())

    def for_state_dict(self, state: dict[str, Any]) -> Tensor:
        """Tied weights stay one tensor, by which a saver knows to write them once."""
        saved = self.store.saved()
        if saved is None or not any(saved is other for other in state.values()):
            saved = self.plain()
            self.store.saved = weakref.ref(saved)
        return saved

    def numpy(self, **options: Any) -> Any:
        values = self.plain().numpy(**options)
        values.flags.writeable = False  # It is a copy, so a write would be lost.
        return values

    def share_memory_(self) -> Tensor:
        """It has no storage to move. A forked process shares the packed copy anyway."""
        return self

    def tolist(self) -> Any:
        return self.plain().tolist()

    def __repr__(self) -> str:
        return f"Packed by tiletune: {self.plain()!r}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._ordinary().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._ordinary()

    def _ordinary(self) -> Tensor:
        is_parameter = isinstance(self, torch.nn.Parameter)
        return (
            torch.nn.Parameter(self.plain(), self.requires_grad) if is_parameter else self.plain()
        )

    def _whole(self) -> Tensor:
        if self.store:
            return self.store.read()
        return torch.ops.tiletune.unpack(self.ticket, self.whole_shape, self.dtype)

    def _within(self, whole: Tensor) -> Tensor:
        return whole.as_strided(self.shape, self.stride(), self.storage_offset())

    def _has_channels_as_rows(self) -> bool:
        is_whole = self.shape == self.whole_shape and self.is_contiguous()
        return bool(is_whole and self.store and not self.store.is_transposed)

    def _viewed(self, op: Any, args: Any, kwargs: Any) -> Any:
        with torch.inference_mode(self.is_inference()):
            whole = torch.empty(self.whole_shape, dtype=self.dtype, device="meta")
            views = op(self._within(whole), *args, **kwargs)
            return tree_map_only(torch.Tensor, self._laid_out_as, views)

    def _laid_out_as(self, view: Tensor) -> Tensor:
        layout = self.dtype, view.shape, view.stride(), view.storage_offset()
        return PackedWeight(self.ticket, self.whole_shape, *layout)


def _on_copies(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    copies: dict[int, Tensor] = {}
    originals: dict[int, tuple[Tensor, PackedWeight]] = {}

    def unpacked(weight: PackedWeight) -> Tensor:
        if id(weight.ticket) not in copies:
            copies[id(weight.ticket)] = weight._whole()
        view = weight._within(copies[id(weight.ticket)])
        originals[id(view)] = view, weight
        return view

    def write_back(weight: PackedWeight) -> None:
        if not weight.store:
            raise RuntimeError("compiled code cannot write to a weight that tiletune has packed")
        weight.store.write(copies[id(weight.ticket)])

    plain_args, plain_kwargs = tree_map_only(PackedWeight, unpacked, (args, kwargs))
    result = op(*plain_args, **plain_kwargs)
    for at, argument in enumerate(op._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            written = args[at] if at < len(args) else kwargs.get(argument.name)
            tree_map_only(PackedWeight, write_back, written)
    return tree_map_only(torch.Tensor, lambda one: originals.get(id(one), (one, one))[1], result)


LIBRARY.define("unpack(Tensor ticket, int[] shape, ScalarType dtype) -> Tensor")


@torch.library.impl(LIBRARY, "unpack", "CompositeExplicitAutograd")
def _unpack(ticket: Tensor, shape: Any, dtype: Any) -> Tensor:
    return (
        _stores[int(ticket)].read().clone()
    )  # in PyTorch's memory, which is aligned as it expects


@torch.library.register_fake("tiletune::unpack", lib=LIBRARY)
def _unpacked_shape(ticket: Tensor, shape: Any, dtype: Any) -> Tensor:
    return ticket.new_empty(shape, dtype=dtype)
