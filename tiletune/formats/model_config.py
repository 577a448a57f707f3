"""A Hugging Face `config.json`, read by its fields and not by the model's name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tiletune.errors import InputError, shown
from tiletune.files import blamed_on
from tiletune.kernels import fields

Config = Mapping[str, Any]
_NESTED = ("text_config", "llm_config", "language_config")
_WIDTH = ("hidden_size", "n_embd", "n_embed", "d_model")
_MLP_WIDTH = ("intermediate_size_mlp", "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_WINDOWED = ("sliding_attention", "chunked_attention")
_NO_ATTENTION = ("linear_attention", "mamba", "conv")

# A nested config is saved without the fields that have its class's default. These are the
# defaults in huggingface/transformers, models/*/configuration_*.py.
_LLAMA = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
_LLAMA |= {"intermediate_size": 11008, "vocab_size": 32000}
_GEMMA2 = {"hidden_size": 2304, "num_hidden_layers": 26, "num_attention_heads": 8}
_GEMMA2 |= {"num_key_value_heads": 4, "head_dim": 256, "intermediate_size": 9216}
_GEMMA2 |= {"vocab_size": 256000, "sliding_window": 4096}
_LEFT_OUT: dict[str, Config] = {
    "llama": _LLAMA,
    "mistral": _LLAMA
    | {"intermediate_size": 14336, "num_key_value_heads": 8, "sliding_window": 4096},
    "gemma2": _GEMMA2,
    "gemma3_text": _GEMMA2 | {"vocab_size": 262208, "sliding_window_pattern": 6},
}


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
    attention_layers: int
    """Fewer than `layers` in a hybrid with linear attention or state-space layers."""
    encoder: bool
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
    config = _language_model(outer)
    width = _required(config, *_WIDTH)
    layers = _required(config, "num_hidden_layers", "n_layer", "num_layers", "n_layers")
    heads = _required(config, "num_attention_heads", "n_head", "n_heads", "num_heads")
    says_rms = "rms_norm_eps" in config or config.get("rmsnorm") is True
    stated = _first(config, "hidden_activation", "hidden_act", "activation_function", "activation")
    activation = str(stated or ("silu" if says_rms else "gelu")).lower()
    silu = "silu" in activation or "swi" in activation
    # No field says so, but gated MLPs came with RMS norms and SiLU.
    gated = says_rms or silu or "glu" in activation
    latent = _latent(config)
    return Model(
        width=width,
        layers=layers,
        attention_layers=_attention_layers(config, layers),
        encoder="type_vocab_size" in config and not config.get("is_decoder"),
        heads=heads,
        kv_heads=_kv_heads(config, heads),
        head_size=0 if latent else _head_size(config, width, heads),
        mlp_width=_size(config, *_MLP_WIDTH) or (0 if gated else 4 * width),
        vocabulary=_size(config, "vocab_size", "padded_vocab_size") or _size(outer, "vocab_size"),
        max_context=_size(config, "max_position_embeddings", "n_positions"),
        window=_window(config),
        window_layers=_window_layers(config, layers),
        gated=gated,
        activation=_activation(activation),
        rms_norm=says_rms or (silu and "layer_norm_eps" not in config),
        latent=latent,
        experts=_experts(config, layers),
        dtype=_dtype(config) or _dtype(outer),
        quantised=_quantised(config) or _quantised(outer),
    )


def _language_model(outer: Config) -> Config:
    if outer.get("is_encoder_decoder"):
        raise InputError("encoder-decoder models are not supported. Give its workloads in a table")
    for name in _NESTED:
        if isinstance(nested := outer.get(name), dict):
            return _completed(nested, name)
    if not any(name in outer for name in _WIDTH):
        raise InputError(
            "neither a kernel description (it has no op_desc) nor a model config (it has no "
            "hidden_size). To load a repository of tilings, use tiletune seed"
        )
    return outer


def _completed(nested: Config, name: str) -> Config:
    family = str(nested.get("model_type"))
    if family in _LEFT_OUT:
        activation = {"hidden_activation": "gelu_pytorch_tanh"} if "gemma" in family else {}
        return {"rms_norm_eps": 1e-6, **activation, **_LEFT_OUT[family], **nested}
    if not any(field in nested for field in _WIDTH):
        raise InputError(
            f"{name} has no hidden_size, which was left to the default of {shown(family)}. "
            "Give the config.json of the language model itself"
        )
    return nested


def _kv_heads(config: Config, heads: int) -> int:
    # Falcon's first models have one KV head, whatever their num_kv_heads says.
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        return _size(config, "num_key_value_heads") or 1
    names = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num")
    return _size(config, *names) or heads


def _head_size(config: Config, width: int, heads: int) -> int:
    if stated := _size(config, "head_dim", "kv_channels"):
        return stated
    if width % heads:
        raise InputError(f"head_dim is missing, and {heads} heads do not divide the width {width}")
    return width // heads


def _attention_layers(config: Config, layers: int) -> int:
    kinds = config.get("layer_types")
    if isinstance(kinds, list):
        return max(0, layers - sum(map(kinds.count, _NO_ATTENTION)))
    return layers // (_size(config, "full_attention_interval", "attn_layer_period") or 1)


def _window(config: Config) -> int:
    is_off = config.get("use_sliding_window") is False
    return 0 if is_off else _size(config, "sliding_window", "attention_chunk_size")


def _window_layers(config: Config, layers: int) -> int:
    kinds = config.get("layer_types")
    if isinstance(kinds, list):
        return sum(map(kinds.count, _WINDOWED))
    # Every so many layers see the whole context. Two families have the period in their code.
    usual = {"gemma2": 2, "llama4_text": 4}.get(str(config.get("model_type")))
    if period := _size(config, "sliding_window_pattern") or usual:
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
    per_token = _required(config, "num_experts_per_tok", "experts_per_token", "moe_topk", "moe_k")
    if per_token > total:
        raise InputError(f"num_experts_per_tok is {per_token}, more than the {total} experts")
    width = _required(config, "moe_intermediate_size", "intermediate_size")
    count = _size(config, "n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
    if "intermediate_size_mlp" in config:  # Llama 4, whose one shared expert has no field
        count = 1
    shared = _size(config, "shared_expert_intermediate_size", "shared_intermediate_size")
    shared = shared or count * width
    return Experts(_expert_layers(config, layers), total, per_token, width, shared)


def _expert_layers(config: Config, layers: int) -> int:
    # Qwen counts its period from 1, and DeepSeek from 0.
    if period := _size(
        config, "decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period"
    ):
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
