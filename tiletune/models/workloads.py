"""The workloads of a model's steps on a device."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tiletune import bounds, dtypes, kernels
from tiletune.devices.base import Device
from tiletune.errors import InputError, shown, warn
from tiletune.files import blamed_on
from tiletune.kernels.base import Workload
from tiletune.kernels.space import Space
from tiletune.models.blocks import Attention, Block, Linear, Model, Ranks, Scheme, Skipped
from tiletune.models.calls import Call, Server
from tiletune.models.config import Table
from tiletune.models.reading import read_model, stated_dtype
from tiletune.models.serving import Serving, Step

_FLOATS = ("float16", "bfloat16", "float32")
_LINEAR_KERNELS = ("matmul", "grouped_matmul")
_BLOCK_SIZES = (128, 64, 32, 16)  # vllm-ascend's default, and then the smaller ones


class Layer(NamedTuple):
    """A kernel's place in one step. Without a workload, it has the reason."""

    model: str
    name: str
    step: Step
    per_step: int
    workload: Workload | None
    skipped: str | None
    table: str
    """Its name, with the phase where a prompt runs it otherwise than as many sequences do."""


def model_layers(
    raw: Table, path: Path, serving: Serving, device: Device, pairs: Mapping[str, str]
) -> list[Layer]:
    """`pairs` are fields for the linear layers. Warns of every doubt about the model."""
    chosen = _linear_fields(pairs)
    model, server = _served(raw, path, serving, device)
    steps = serving.steps(model.max_context, model.is_encoder)
    if len(steps) * len(model.blocks) > bounds.SWEEP:
        raise InputError(
            f"{len(steps)} steps of {len(model.blocks)} layers are over the limit of "
            f"{bounds.SWEEP} workloads in one command. Give a range a larger step"
        )
    refusal = cache(lambda workload: _refusal(workload, device))
    layers = []
    for step in steps:
        for block, count in model.blocks.items():
            for call in server.calls(block, step):
                made = call.reason if isinstance(call, Skipped) else _workload(call, chosen)
                reason = made if isinstance(made, str) else refusal(made)
                workload = None if reason or isinstance(made, str) else made
                table = f"prefill {call.name}" if _is_own_to(step, block) else call.name
                layers.append(Layer(model.name, call.name, step, count, workload, reason, table))
    return layers


def _is_own_to(step: Step, block: Block) -> bool:
    differs = isinstance(block, Attention) or (isinstance(block, Linear) and block.last_token_only)
    return differs and step.phase == "prefill"


def _served(raw: Table, path: Path, serving: Serving, device: Device) -> tuple[Model, Server]:
    """The model in the types that the device runs, and how it is run there."""
    with blamed_on("--dtype"):
        given = serving.dtype and dtypes.canonical(serving.dtype, (*_FLOATS, "int8"))
    notes: list[str] = []
    dtype = given if given in _FLOATS else _own_dtype(stated_dtype(raw), device, notes)
    server = Server(device, str(dtype), Ranks(serving.tp or 1, serving.ep or 1))
    if dtype == "float32" and given == "int8" and device.target == "ascend":
        server = server._replace(dtype="float16")  # scaled results have 16 bits
    unsupported: dict[str, None] = {}

    @cache
    def served_as(scheme: Scheme | None) -> Scheme | None:
        if given:
            scheme = Scheme("w8a8", dynamic=True) if given == "int8" else None
        if scheme is None or (scheme.name in ("w8a8", "w8a16") and _runs(server, scheme)):
            return scheme
        unsupported[shown(scheme.name)] = None
        return None

    model = read_model(raw, path, server.ranks, served_as)
    if given and (unsupported or not _runs(server, None)):
        raise InputError(f"--dtype {given}: {device.name} has no such matmul")
    if unsupported:
        names = " and ".join(unsupported)
        notes.append(f"{names} weights are not supported here; using {dtype} (see --dtype)")
    if server.ranks.ep > 1 and not model.experts:
        raise InputError(f"--ep {serving.ep} needs a model with experts, and this one has none")
    server = server._replace(context=serving.context_for(model.max_context))
    block_size = serving.block_size or _block_size(model, server, notes)
    for note in (*model.doubts, *notes):
        warn(f"{path}: {note}")
    return model, server._replace(block_size=block_size)


def _own_dtype(stated: str | None, device: Device, notes: list[str]) -> str:
    dtype = dtypes.SHORT_NAMES.get(stated or "", stated)
    if dtype is not None and dtype in _FLOATS and _runs(Server(device, dtype), None):
        return dtype
    usual = "float16" if device.target == "ascend" else "float32"
    cause = f"{shown(stated)} weights are not supported here" if stated else "it names no dtype"
    notes.append(f"{cause}; using {usual} (see --dtype)")
    return usual


def _runs(server: Server, scheme: Scheme | None) -> bool:
    """Whether the device has a matmul for these types."""
    return _fits(Call("", "matmul", {"m": 32, "k": 64, "n": 64, **server.operands(scheme)}), server)


def _block_size(model: Model, server: Server, notes: list[str]) -> int:
    """The largest with which as many layers fit as with any."""
    attentions = [block for block in model.blocks if isinstance(block, Attention)]

    def fitting(size: int) -> int:
        sized = server._replace(block_size=size)
        return sum(_fits(sized.decode_attention(block, 1), server) for block in attentions)

    best = max(_BLOCK_SIZES, key=fitting)
    if best != _BLOCK_SIZES[0]:
        notes.append(
            f"its heads are too wide for cache blocks of {_BLOCK_SIZES[0]} tokens; "
            f"using {best} (see --block-size)"
        )
    return best


def _fits(call: Call | Skipped, server: Server) -> bool:
    made = "" if isinstance(call, Skipped) else _workload(call, {})
    return not isinstance(made, str) and _refusal(made, server.device) is None


def _linear_fields(pairs: Mapping[str, str]) -> dict[str, str]:
    chosen = {}
    for name, text in pairs.items():
        field = kernels.built_in("matmul").field(name)
        if field.is_size:
            raise InputError(f"{field.name} comes from the model. Give --tokens or --prefill")
        with blamed_on(field.name):
            field.parse(text)
        chosen[field.name] = text
    return chosen


def _workload(call: Call, chosen: Mapping[str, str]) -> Workload | str:
    """Or why the model's own sizes make none. Fields that the user chose are bad input."""
    kernel = kernels.built_in(call.kernel)
    try:
        workload = kernel.workload(call.fields)
    except InputError as error:
        return str(error)
    if not chosen or call.kernel not in _LINEAR_KERNELS:
        return workload
    own = {field.name: chosen[field.name] for field in kernel.fields if field.name in chosen}
    with blamed_on(call.name):
        return kernel.workload(call.fields | own)


def _refusal(workload: Workload, device: Device) -> str | None:
    try:
        Space.of(workload, device).default()
    except InputError as error:
        return str(error)
    return None
