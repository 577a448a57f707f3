"""Modules whose weight is packed. Each is of a subclass of the class that it had."""

import copyreg
import itertools
import math
import warnings
import weakref
from functools import cache
from typing import Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled, strided
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_exporting

from tiletune import InputError, TiletuneWarning
from tiletune.torch.weights import LIBRARY, PackedWeight, Store

_modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_handles = itertools.count()
_empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu  # a third of torch.empty's time


class Kernel:
    """Runs one layer. Python takes as long here as a small layer does, so it does little."""

    def __init__(self, build: Any, store: Store, dtype: Any) -> None:
        work = build.workload
        self.store, self.dtype, self.entry = store, dtype, build.unchecked
        self.k, self.n, self.has_bias = work["k"], work["n"], work["bias"]
        self._latest = self._sizes((1, self.k))

    def __call__(self, x: Any, weight: Any, bias: Any) -> Any:
        """None for a call that only PyTorch's own path serves, or refuses in its own words."""
        if not (
            type(weight) is PackedWeight
            and weight.store is self.store
            and type(x) is Tensor
            and x.dtype is self.dtype
            and x.is_cpu
            and x.layout is strided
            and not (x.is_nested or x.is_neg())
            and (self._fits(bias) if self.has_bias else bias is None)
        ):
            return None
        shape, out_shape, out_strides, rows = self._latest
        if x.shape != shape:
            if x.shape[-1:] != (self.k,):
                return None
            shape, out_shape, out_strides, rows = self._latest = self._sizes(x.shape)
        x, out = x.contiguous(), _empty_strided_cpu(out_shape, out_strides, self.dtype)
        addresses, _, _ = packed = self.store.packed
        if self.has_bias:
            addresses = addresses[0], bias.data_ptr(), *addresses[1:]
        if self.entry(x.data_ptr(), *addresses, out.data_ptr(), rows):
            raise MemoryError("a linear layer could not allocate its buffers")
        del packed  # Until here it kept the weights alive, had another thread replaced them.
        return out

    def _sizes(self, shape: Any) -> tuple[Any, tuple[int, ...], tuple[int, ...], int]:
        out_shape = (*shape[:-1], self.n)
        strides = tuple(math.prod(out_shape[axis + 1 :]) for axis in range(len(shape)))
        return shape, out_shape, strides, math.prod(shape[:-1])

    def _fits(self, bias: Any) -> bool:
        return bool(
            type(bias) in (torch.nn.Parameter, Tensor)
            and bias.dtype is self.dtype
            and bias.is_cpu
            and bias.shape == (self.n,)
            and bias.is_contiguous()
        )


class _Holder:
    """Saved, copied or pickled, the module is an ordinary one again."""

    _original: Any
    _parameters: dict[str, Any]

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._original._save_to_state_dict(self, state, prefix, keep_vars)
        weight = self._parameters.get("weight")
        if type(weight) is PackedWeight and not keep_vars:
            state[f"{prefix}weight"] = weight.for_state_dict(state)

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = self._original.__getstate__(self)
        state = {name: value for name, value in state.items() if not name.startswith("_tiletune")}
        return copyreg._reconstructor, (self._original, object, None), state  # type: ignore[attr-defined]


class _Linear(_Holder):
    _tiletune_kernel: Kernel
    _tiletune_handle: int

    def forward(self, input: Any) -> Any:
        if not is_compiling():
            return self._eager(input)
        _refuse_export()
        if type(self._parameters.get("weight")) is not PackedWeight:
            return self._original.forward(self, input)
        if is_grad_enabled() or is_autocast_enabled("cpu"):
            return self._uncompiled(input)
        bias, n = self._parameters.get("bias"), self._tiletune_kernel.n
        return torch.ops.tiletune.linear(input, bias, self._tiletune_handle, n)

    def _eager(self, x: Any) -> Any:
        weight, bias = self._parameters.get("weight"), self._parameters.get("bias")
        if is_grad_enabled() and _needs_gradients(x, weight, bias):
            if type(weight) is PackedWeight:
                warnings.warn(_NEEDS_GRADIENTS, TiletuneWarning, stacklevel=1)
        elif not _is_watched() and (out := self._tiletune_kernel(x, weight, bias)) is not None:
            return out
        return self._original.forward(self, x)

    _uncompiled = torch.compiler.disable(_eager)


class _Embedding(_Holder):
    _tiletune_handle: int

    def forward(self, input: Any) -> Any:
        weight = self._parameters["weight"]
        if is_compiling() and type(weight) is PackedWeight and not is_grad_enabled():
            return torch.ops.tiletune.embedding(input, self._tiletune_handle)
        return self._original.forward(self, input)


_NEEDS_GRADIENTS = (
    "this call needs gradients, so it takes PyTorch's own path and unpacks each weight, which is "
    "slow. For inference, call the model under torch.inference_mode() or torch.no_grad()"
)


def _refuse_export() -> None:
    if is_exporting():
        raise InputError(
            "an accelerated model's weights live in this process, so it cannot be exported. "
            "Export copy.deepcopy(model), which is an ordinary model again"
        )


def _needs_gradients(*tensors: Any) -> bool:
    return any(getattr(one, "requires_grad", False) for one in tensors)


def _is_watched() -> bool:
    """Whether PyTorch has to see the op: to trace it, transform it, or choose its type."""
    return bool(
        is_autocast_enabled("cpu")
        or _get_tracing_state()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def adopt(module: Any, weight: Any, kernel: Kernel | None) -> None:
    """Gives a module its packed weight. Only an embedding has no kernel."""
    original = original_class(module)
    has_own_forward = kernel is None and original.forward is not torch.nn.Embedding.forward
    module.__class__ = _subclass(
        _Linear if kernel else _Holder if has_own_forward else _Embedding, original
    )
    module._parameters["weight"] = weight
    module._tiletune_kernel, module._tiletune_handle = kernel, next(_handles)
    _modules[module._tiletune_handle] = module


def original_class(module: Any) -> Any:
    return module._original if isinstance(module, _Holder) else type(module)


@cache
def _subclass(behaviour: type, original: type) -> type:
    return type(original.__name__, (behaviour, original), {"_original": original})


# torch.compile sees a layer as one op without its weight, which it would unwrap in every call.
LIBRARY.define("linear(Tensor x, Tensor? bias, int handle, int n) -> Tensor")
LIBRARY.define("embedding(Tensor indices, int handle) -> Tensor")


@torch.library.impl(LIBRARY, "linear", "CompositeExplicitAutograd")
def _linear(x: Any, bias: Any, handle: int, n: int) -> Any:
    module = _modules[handle]
    out = module._tiletune_kernel(x, module._parameters["weight"], bias)
    return module._original.forward(module, x) if out is None else out


@torch.library.register_fake("tiletune::linear", lib=LIBRARY)
def _linear_shape(x: Any, bias: Any, handle: int, n: int) -> Any:
    return x.new_empty((*x.shape[:-1], n))


@torch.library.impl(LIBRARY, "embedding", "CompositeExplicitAutograd")
def _embedding(indices: Any, handle: int) -> Any:
    return _modules[handle].weight.store.channels(indices).clone()  # aligned, as Inductor expects


@torch.library.register_fake("tiletune::embedding", lib=LIBRARY)
def _embedding_shape(indices: Any, handle: int) -> Any:
    weight = _modules[handle].weight
    return indices.new_empty((*indices.shape, weight.shape[1]), dtype=weight.dtype)
