"""The matrices that `transformers` builds for a config, on PyTorch's meta device."""

import copy
import os
import re
import warnings

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from transformers.models.auto import modeling_auto

transformers.logging.set_verbosity(transformers.logging.CRITICAL)
warnings.filterwarnings("ignore", module="torch|transformers")

DECODERS = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
WRAPPERS = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
_NOT_TEXT = re.compile(
    r"vision|visual|audio|image|multi_?modal|mm_proj|vqmodel|(^|\.)(mtp|pooler|projector)"
    r"|qformer|connector|video|resampler|language_projection"
)
_NOT_MULTIPLIED = re.compile(
    r"bias|A_log|query_tokens|conv|norm|sinks|embed_positions|(^|\.)(D|ape)$"
)
_TOP_K = ("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k", "moe_top_k", "top_k")


# Their classes' defaults alone do not build.
_COMPLETED = {
    "dbrx": {"attn_config": {"rope_theta": 5e5, "kv_n_heads": 4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "dots1": {"n_routed_experts": 128, "n_shared_experts": 2, "num_experts_per_tok": 6},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 64, "moe_topk": 8},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
}


def default_config(family):
    return transformers.AutoConfig.for_model(family, **_COMPLETED.get(family, {})).to_dict()


def build(raw):
    config = transformers.CONFIG_MAPPING[raw["model_type"]].from_dict(copy.deepcopy(raw))
    vars(config).pop("quantization_config", None)
    nested = config.get_text_config()
    named = getattr(transformers, (raw.get("architectures") or [""])[0] or "-", None)
    with torch.device("meta"):
        if named is not None and named.config_class is type(config):
            return named._from_config(config)
        if nested is not config and config.model_type in WRAPPERS:
            return transformers.AutoModelForImageTextToText.from_config(config)
        if config.model_type not in DECODERS and config.model_type in WRAPPERS:
            return transformers.AutoModelForImageTextToText.from_config(config)
        return transformers.AutoModelForCausalLM.from_config(config)


def matrices(model):
    """Name -> the shape of each weight that a token is multiplied by, and its multiply-adds."""
    found = {}
    for path, module in model.named_modules():
        is_convolution = isinstance(module, torch.nn.modules.conv._ConvNd)
        if isinstance(module, torch.nn.Embedding) or is_convolution or _NOT_TEXT.search(path):
            continue
        if path.endswith("norm"):
            continue
        for name, weight in module.named_parameters(recurse=False):
            if sum(size > 1 for size in weight.shape) < 2 and not hasattr(module, "in_features"):
                continue
            if weight.dim() < 2 or _NOT_MULTIPLIED.search(name):
                continue
            share = _expert_share(model, path, weight)
            found[f"{path}.{name}"] = tuple(weight.shape), weight.numel() * share
    return found


def _expert_share(model, path, weight):
    listed = re.fullmatch(r"(.*\.experts)\.\d+\..*", path)
    if listed:
        experts = len(model.get_submodule(listed[1]))
    elif weight.dim() == 3 and re.search(r"expert|moe|input_linear|output_linear", path):
        experts = weight.shape[0] if "shared_expert" not in path else 0
    elif path.endswith("experts.mlp"):  # DBRX stacks its experts in two dimensions
        return model.config.ffn_config.moe_top_k / model.config.ffn_config.moe_num_experts
    else:
        experts = 0
    if not experts:
        return 1
    text = model.config.get_text_config()
    top_k = next(value for name in _TOP_K if (value := getattr(text, name, None)))
    return (top_k[0] if isinstance(top_k, list) else top_k) / experts


def multiply_adds(raw):
    return round(sum(count for _, count in matrices(build(raw)).values()))
