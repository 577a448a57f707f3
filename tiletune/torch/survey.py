"""Which of a model's layers the kernels can serve."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from tiletune.torch.layers import original_class
from tiletune.torch.weights import PackedWeight

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# For inference, these hand their layers' weights to an op of their own.
_FUSED = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer)


class Weight(NamedTuple):
    """One tensor, and every module that holds it, by name."""

    holders: dict[str, Any]
    obstacle: str | None

    @property
    def layers(self) -> dict[str, Any]:
        return {name: module for name, module in self.holders.items() if _is_layer(module)}

    @property
    def tensor(self) -> Any:
        return next(iter(self.layers.values())).weight


def weights_of(model: Any, to_int8: bool) -> list[Weight]:
    holders: dict[int, dict[str, Any]] = defaultdict(dict)
    tensors: dict[int, Any] = {}
    misused: set[int] = set()
    for name, module in model.named_modules():
        for role, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None:
                tensors[id(tensor)], holders[id(tensor)][name] = tensor, module
                misused |= {id(tensor)} if role != "weight" else set()
        if isinstance(module, _FUSED):
            misused.update(map(id, module.parameters()))
    misused.update(_overlapping(tensors))
    found: dict[int, Weight] = {}
    for name, module in model.named_modules():
        if not _is_layer(module):
            continue
        key = id(module._parameters.get("weight"))
        if key not in tensors:
            found[id(module)] = Weight({name: module}, "its weight is computed, or is no parameter")
        elif key not in found:
            obstacles = _obstacles(
                tensors[key], list(holders[key].values()), key in misused, to_int8
            )
            found[key] = Weight(holders[key], next(obstacles, None))
    return list(found.values())


def is_conv1d(module: Any) -> bool:
    """GPT-2's linear layer, whose weight is k x n."""
    original = original_class(module)
    return (original.__module__, original.__name__) == ("transformers.pytorch_utils", "Conv1D")


def _is_layer(module: Any) -> bool:
    return isinstance(module, torch.nn.Linear) or is_conv1d(module)


def _obstacles(weight: Any, holders: list[Any], is_misused: bool, to_int8: bool) -> Iterator[str]:
    if type(weight) not in (torch.nn.Parameter, PackedWeight):
        yield f"its weight is a {type(weight).__name__}"
    if not weight.is_cpu or weight.layout is not torch.strided:
        yield f"its weight is {weight.layout} on {weight.device}, and not dense on the cpu"
    if weight.dtype not in _DTYPES:
        yield f"its weight is {weight.dtype}"
    if weight.dim() != 2 or not weight.numel():
        yield f"its weight has the shape {tuple(weight.shape)}"
    if is_misused or len(set(map(is_conv1d, holders))) > 1 or not all(map(_can_share, holders)):
        yield "another module reads its weight directly"
    for module in filter(_is_layer, holders):
        is_stock = is_conv1d(module) or original_class(module).forward is torch.nn.Linear.forward
        if not is_stock or "forward" in vars(module):
            yield "it has a forward of its own"
        bias = module._parameters.get("bias")
        if bias is not module.bias or (bias is not None and bias.dtype != weight.dtype):
            yield "its bias is computed, or of another type"
    if to_int8 and not all(extreme.isfinite() for extreme in weight.detach().aminmax()):
        yield "its weight is not finite, which int8 cannot hold"


def _can_share(module: Any) -> bool:
    """An embedding reads its few rows out of the panels."""
    return _is_layer(module) or (isinstance(module, torch.nn.Embedding) and module.max_norm is None)


def _overlapping(tensors: dict[int, Any]) -> Iterator[int]:
    """Those that share memory with another. Packing one would part them."""
    spans = []
    for key, one in tensors.items():
        is_dense = type(one) in (torch.nn.Parameter, torch.Tensor) and one.layout is torch.strided
        if is_dense and one.is_cpu and one.numel():
            last = sum(
                (size - 1) * step for size, step in zip(one.shape, one.stride(), strict=True)
            )
            spans.append((one.data_ptr(), one.data_ptr() + last * one.element_size(), key))
    reach, reaching = -1, 0
    for first, last, key in sorted(spans):
        if first <= reach:
            yield from (reaching, key)
        if last > reach:
            reach, reaching = last, key
