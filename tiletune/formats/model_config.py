"""A Hugging Face `config.json`, read by its fields and not by the model's name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tiletune.errors import InputError, shown
from tiletune.files import blamed_on
from tiletune.kernels import fields

Config = Mapping[str, Any]
_WIDTH = ("hidden_size", "n_embd", "d_model")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")


class Latent(NamedTuple):
    q_rank: int
    """0 where queries are projected directly."""
    kv_rank: int
    nope_size: int
    rope_size: int
    v_size: int


class Experts(NamedTuple):
    layers: int
    total: int
    per_token: int
    width: int
    shared_width: int


class Model(NamedTuple):
    """Sizes that a file leaves out are 0."""

    width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    vocabulary: int
    max_context: int
    window: int
    window_layers: int
    gated: bool
    activation: str
    rms_norm: bool
    latent: Latent | None
    experts: Experts | None
    dtype: str | None
    quantised: str | None


def read_model(outer: Config) -> Model:
    nested = outer.get("text_config")
    config = nested if isinstance(nested, dict) else outer
    if not any(name in config for name in _WIDTH):
        raise InputError(
            "neither a kernel description (it has no op_desc) nor a model config (it has no "
            "hidden_size). To load a repository of tilings, use tiletune seed"
        )
    width = _required(config, *_WIDTH)
    layers = _required(config, "num_hidden_layers", "n_layer", "num_layers", "n_layers")
    heads = _required(config, "num_attention_heads", "n_head", "n_heads")
    activation = _first(config, "hidden_act", "hidden_activation", "activation_function") or "gelu"
    activation = str(activation).lower()
    rms_norm = "rms_norm_eps" in config or "silu" in activation or "swi" in activation
    latent = _latent(config)
    return Model(
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=_kv_heads(config, heads),
        head_size=0 if latent else _head_size(config, width, heads),
        mlp_width=_size(config, "intermediate_size", "n_inner", "ffn_dim") or 4 * width,
        vocabulary=_size(config, "vocab_size") or _size(outer, "vocab_size"),
        max_context=_size(config, "max_position_embeddings", "n_positions"),
        window=0 if config.get("use_sliding_window") is False else _size(config, "sliding_window"),
        window_layers=_window_layers(config, layers),
        # No field says so, but gated MLPs came with RMS norms and SiLU.
        gated=rms_norm or "glu" in activation,
        activation=_activation(activation),
        rms_norm=rms_norm,
        latent=latent,
        experts=_experts(config, layers),
        dtype=_dtype(config) or _dtype(outer),
        quantised=_quantised(config) or _quantised(outer),
    )


def _kv_heads(config: Config, heads: int) -> int:
    stated = _size(config, "num_key_value_heads", "num_kv_heads", "multi_query_group_num")
    return stated or (1 if config.get("multi_query") else heads)


def _head_size(config: Config, width: int, heads: int) -> int:
    if stated := _size(config, "head_dim"):
        return stated
    if width % heads:
        raise InputError(f"head_dim is missing, and {heads} heads do not divide the width {width}")
    return width // heads


def _window_layers(config: Config, layers: int) -> int:
    kinds = config.get("layer_types")
    if isinstance(kinds, list):
        return min(layers, kinds.count("sliding_attention"))
    if period := _size(config, "sliding_window_pattern"):
        return layers - layers // period
    return max(0, layers - _size(config, "max_window_layers"))


def _activation(name: str) -> str:
    if "gelu" in name or "geglu" in name:
        return "gelu" if name in ("gelu", "geglu") else "gelu_tanh"
    return "relu" if "relu" in name else "silu"


def _latent(config: Config) -> Latent | None:
    if not _size(config, "kv_lora_rank"):
        return None
    names = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    return Latent(_size(config, "q_lora_rank"), *(_required(config, name) for name in names))


def _experts(config: Config, layers: int) -> Experts | None:
    total = _size(config, *_EXPERTS)
    if total <= 1:
        return None
    per_token = _required(config, "num_experts_per_tok", "experts_per_token", "moe_topk")
    if per_token > total:
        raise InputError(f"num_experts_per_tok is {per_token}, more than the {total} experts")
    width = _required(config, "moe_intermediate_size", "intermediate_size")
    shared = _size(config, "shared_expert_intermediate_size")
    shared = shared or _size(config, "n_shared_experts") * width
    return Experts(_expert_layers(config, layers), total, per_token, width, shared)


def _expert_layers(config: Config, layers: int) -> int:
    # Qwen counts its period from 1, and DeepSeek from 0.
    if period := _size(config, "decoder_sparse_step", "interleave_moe_layer_step"):
        sparse = range(period - 1, layers, period)
    else:
        period = _size(config, "moe_layer_freq") or 1
        first = _size(config, "first_k_dense_replace")
        sparse = range(first + -first % period, layers, period)
    dense = config.get("mlp_only_layers") or []
    if not isinstance(dense, list) or not all(type(layer) is int for layer in dense):
        raise InputError(f"mlp_only_layers is {shown(dense)}; it must be a list of layer numbers")
    return len(sparse) - sum(layer in sparse for layer in set(dense))


def _dtype(config: Config) -> str | None:
    stated = _first(config, "torch_dtype", "dtype")
    return None if stated is None else str(stated).lower().removeprefix("torch.")


def _quantised(config: Config) -> str | None:
    table = config.get("quantization_config")
    return str(table.get("quant_method", "quantised")) if isinstance(table, dict) else None


def _first(config: Config, *names: str) -> Any:
    return next((config[name] for name in names if config.get(name) is not None), None)


def _size(config: Config, *names: str) -> int:
    for name in names:
        if config.get(name) not in (None, 0):
            with blamed_on(name):
                return fields.size(config[name])
    return 0


def _required(config: Config, *names: str) -> int:
    if size := _size(config, *names):
        return size
    raise InputError(f"{' or '.join(names)} is missing or 0; it must be a size of 1 or more")
