import json

import pytest

from tests.samples import TINY_MODEL
from tiletune import InputError, TiletuneWarning
from tiletune.formats.model import model_requests
from tiletune.formats.request import FileOptions


def layers(config, tokens=16, **options):
    requests = model_requests(config, "config.json", FileOptions(tokens=[tokens], **options))
    return {request.use.layer: request for request in requests}


def linear(request):
    """m, k, n, and how often it runs."""
    assert request.workload["trans_b"]
    return *(request.workload[size] for size in "mkn"), request.use.per_step


def real(shared, name):
    return json.loads((shared / "ecosystem/models" / name / "config.json").read_text())


def test_one_rank_of_a_dense_model():
    found = layers(TINY_MODEL, tp=2, context=500)
    assert linear(found["qkv"]) == (16, 256, (4 + 2) * 32, 3)
    assert linear(found["output"]) == (16, 128, 256, 3)
    assert linear(found["mlp gate+up"]) == (16, 256, 704, 3)
    assert linear(found["mlp down"]) == (16, 352, 256, 3)
    assert linear(found["head"]) == (16, 256, 500, 1)
    attention = found["attention"].workload
    assert [attention[name] for name in ("num_heads", "kv_heads", "context")] == [4, 1, 500]
    assert found["cache write"].workload["num_heads"] == 1
    assert found["norm"].use.per_step == 7
    assert {request.workload["dtype"] for request in found.values()} == {"bfloat16"}


def test_kv_heads_are_copied_when_ranks_outnumber_them():
    assert linear(layers(TINY_MODEL, tp=4)["qkv"])[2] == (2 + 2) * 32


def test_an_experts_rows_are_its_mean_share_rounded_up():
    experts = {"num_experts": 16, "num_experts_per_tok": 3, "moe_intermediate_size": 96}
    config = {"text_config": TINY_MODEL | experts | {"mlp_only_layers": [0]}}
    assert linear(layers(config, tokens=11)["expert down"]) == (3, 96, 256, 2 * 16)
    assert linear(layers(config, tokens=1)["expert gate+up"]) == (1, 256, 192, 2 * 3)
    assert layers(config)["mlp down"].use.per_step == 1


def test_a_sliding_window_shortens_the_context_unless_it_is_off():
    config = TINY_MODEL | {"sliding_window": 128}
    assert layers(config)["windowed attention"].workload["context"] == 128
    assert layers(config | {"use_sliding_window": False})["attention"].workload["context"] == 4096


@pytest.mark.parametrize("stated", [None, "float8_e4m3fn"])
def test_a_missing_or_unsupported_dtype_falls_back(stated):
    config = TINY_MODEL | {"torch_dtype": stated}
    with pytest.warns(TiletuneWarning, match="using float16"):
        assert layers(config)["qkv"].workload["dtype"] == "float16"
    assert layers(config, dtype="fp32")["qkv"].workload["dtype"] == "float32"


@pytest.mark.parametrize(
    ("change", "tp", "cause"),
    [
        ({}, 3, "--tp 3 does not divide the attention heads, 8"),
        ({"vocab_size": 1001}, 2, "vocabulary, 1001"),
        ({"num_attention_heads": "many"}, 1, "num_attention_heads: 'many'"),
        ({"num_hidden_layers": None}, 1, "num_hidden_layers.* is missing"),
    ],
)
def test_bad_models_name_the_cause(change, tp, cause):
    with pytest.raises(InputError, match=cause):
        layers(TINY_MODEL | change, tp=tp)


@pytest.mark.filterwarnings("ignore::tiletune.TiletuneWarning")
def test_published_models(shared):
    llama = layers(real(shared, "llama-3.1-8b"), tp=4)
    assert linear(llama["qkv"]) == (16, 4096, 1536, 32)
    assert linear(llama["head"]) == (16, 4096, 32064, 1)
    assert linear(layers(real(shared, "mixtral-8x7b"), tp=2)["expert down"]) == (4, 7168, 4096, 256)
    qwen = layers(real(shared, "qwen3-30b-a3b"))
    assert linear(qwen["output"])[1:3] == (4096, 2048) and "mlp down" not in qwen
    deepseek = layers(real(shared, "deepseek-v3"), tp=8)
    assert linear(deepseek["kv down"]) == (16, 7168, 576, 61)
    assert linear(deepseek["expert down"])[1] == 256 and deepseek["mlp down"].use.per_step == 3
    assert deepseek["latent attention"].skipped
    gpt2 = layers(real(shared, "gpt2"))
    assert linear(gpt2["mlp up"]) == (16, 768, 3072, 12)
    assert gpt2["attention"].workload["context"] == 1024


PLAIN = {"num_hidden_layers": 4, "vocab_size": 512, "torch_dtype": "float16"}


@pytest.mark.parametrize(
    ("config", "qkv_width"),
    [
        ({"hidden_size": 448, "n_head": 7, "multi_query": True, "num_kv_heads": 7}, 9 * 64),
        (
            {"hidden_size": 512, "n_head": 8, "multi_query": True, "num_kv_heads": 2}
            | {"new_decoder_architecture": True},
            12 * 64,
        ),
        ({"n_embed": 512, "num_attention_heads": 8}, 24 * 64),
    ],
    ids=["first falcon", "later falcon", "bloom"],
)
def test_older_field_names(config, qkv_width):
    found = layers(PLAIN | config)
    _, width, fused, _ = linear(found["qkv"])
    assert (fused, linear(found["mlp up"])[2]) == (qkv_width, 4 * width)


def test_a_nested_config_gets_the_defaults_that_it_leaves_out():
    llava = layers({"torch_dtype": "float16", "text_config": {"model_type": "llama"}})
    assert linear(llava["mlp gate+up"]) == (16, 4096, 2 * 11008, 32)
    stated = {"hidden_size": 3840, "num_attention_heads": 16, "num_key_value_heads": 8}
    stated |= {"model_type": "gemma3_text", "num_hidden_layers": 48, "sliding_window": 1024}
    gemma = layers({"torch_dtype": "bfloat16", "text_config": stated})
    assert linear(gemma["output"]) == (16, 16 * 256, 3840, 48)
    assert (gemma["attention"].use.per_step, gemma["windowed attention"].use.per_step) == (8, 40)
    assert gemma["mlp activation"].workload["expr"] == "gelu_tanh(x)*y"
    with pytest.raises(InputError, match=r"text_config has no hidden_size.*'other'"):
        layers({"text_config": {"model_type": "other"}})


def test_dense_layers_and_a_shared_expert_between_experts():
    experts = {"num_local_experts": 8, "num_experts_per_tok": 1, "interleave_moe_layer_step": 2}
    found = layers(TINY_MODEL | experts | {"intermediate_size_mlp": 1408})
    assert linear(found["mlp down"]) == (16, 1408, 256, 2)
    assert linear(found["shared expert down"]) == (16, 704, 256, 1)


def test_layers_without_a_kv_cache_are_skipped():
    bert = layers(TINY_MODEL | {"type_vocab_size": 2})
    assert bert["attention"].skipped and "cache write" not in bert
    hybrid = layers(TINY_MODEL | {"layer_types": ["linear_attention", "mamba", "full_attention"]})
    assert hybrid["linear attention"].skipped and hybrid["linear attention"].use.per_step == 2
    assert hybrid["qkv"].use.per_step == hybrid["attention"].use.per_step == 1


def test_a_gated_mlps_width_is_never_guessed():
    with pytest.raises(InputError, match="intermediate_size is missing"):
        layers(TINY_MODEL | {"intermediate_size": None})
