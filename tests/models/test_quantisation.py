import json

import pytest

from tests.models.derived import EXPERTS, LLAMA, layers
from tiletune import InputError
from tiletune.models.blocks import Ranks, Scheme
from tiletune.models.reading import read_model

TYPES = ("dtype", "out_dtype", "trans_b", "b_format")
INT8 = {"num_bits": 8, "type": "int"}
COMPRESSED = {
    "quant_method": "compressed-tensors",
    "config_groups": {
        "all": {
            "targets": ["Linear"],
            "weights": INT8,
            "input_activations": INT8 | {"dynamic": True},
        }
    },
}


def int8_counts(found):
    """Of each linear layer, how many are int8."""
    counts = {}
    for name, layer in found.items():
        if layer.workload and "k" in layer.workload.fields and layer.workload["dtype"] == "int8":
            counts[name.split(" @")[0]] = layer.per_step
    return counts


@pytest.mark.parametrize(
    ("stated", "files"),
    [
        ({"quantize": "w8a8"}, {}),
        ({"quantize": "W8A8", "quantization_config": {"w_sym": True}}, {}),
        ({"quantization_config": COMPRESSED}, {}),
        ({"quantization_config": {"model.layers.0.mlp.up_proj.weight": "W8A8"}}, {}),
        ({}, {"quant_model_description.json": {"model_quant_type": "W8A8_DYNAMIC"}}),
        ({}, {"quant_model_description_w8a8.json": {"model_quant_type": "W8A8"}}),
        ({}, {"hf_quant_config.json": {"quantization": {"quant_algo": "INT8"}}}),
    ],
)
def test_w8a8_is_found_wherever_it_is_stated(tmp_path, stated, files):
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    found = layers(LLAMA | EXPERTS | stated, folder=tmp_path)
    assert found.fields("qkv", *TYPES) == ["int8", "bfloat16", False, "nz"]
    assert int8_counts(found).keys() == {"qkv", "output", "expert gate+up", "expert down"}
    assert found.fields("expert down quantise", "x") == [(48, 96)] and not found.warned


def test_a_file_beside_several_configs_belongs_to_its_own(tmp_path):
    for name in ("config.json", "hf_quant_config.json"):
        (tmp_path / name).write_text(json.dumps({"quant_algo": "FP8"}))
    (tmp_path / "b_hf_quant_config.json").write_text(json.dumps({"quant_algo": "NVFP4"}))
    names = ("config.json", "a_config.json", "b_config.json")
    schemes = [read_model(LLAMA | EXPERTS, tmp_path / name).experts[0].scheme for name in names]
    assert schemes == [Scheme("fp8"), None, Scheme("nvfp4")]


def test_dtype_int8_leaves_all_else_in_the_models_own_type():
    found = layers(LLAMA, dtype="int8")
    assert found.fields("mlp down", "dtype", "out_dtype", "token_scale") == [
        "int8",
        "bfloat16",
        True,
    ]
    assert {found[name].workload["dtype"] for name in ("norm", "attention", "head")} == {"bfloat16"}


def test_a_float_dtype_overrides_quantisation():
    assert not int8_counts(layers(LLAMA | {"quantize": "w8a8"}, dtype="fp16"))


def test_a_description_gives_each_layer_its_scheme(tmp_path):
    tensors = {"model_quant_type": "W8A8", "model.layers.0.self_attn.o_proj.weight": "W8A8_DYNAMIC"}
    tensors |= {f"model.layers.{layer}.mlp.down_proj.weight": "FLOAT" for layer in (0, 2)}
    (tmp_path / "quant_model_description.json").write_text(json.dumps(tensors))
    found = layers(LLAMA, folder=tmp_path)
    assert (int8_counts(found)["mlp down"], found["mlp down"].per_step) == (1, 2)
    assert [found[name].workload["token_scale"] for name in ("output", "output @1")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("ignored", "qkv", "down"),
    [
        ("lm_head", 3, 3),
        ("re:.*mlp.gate$", 3, 3),
        ("re:.*down_proj", 3, 0),
        (r"re:model\.layers\.[01]\..*", 1, 1),
        ("model.layers.1.self_attn*", 2, 3),
        ("language_model.model.layers.2.mlp", 3, 2),
        ("model.layers.1", 2, 2),
        ("model.layers.*.self_attn", 0, 3),
        ("down_proj", 3, 0),
        ("visual.blocks.0.mlp.down_proj", 3, 3),
    ],
)
def test_modules_that_are_left_out(ignored, qkv, down):
    found = layers(LLAMA | {"quantization_config": COMPRESSED | {"ignore": [ignored]}})
    counts = int8_counts(found)
    assert (counts.get("qkv", 0), counts.get("mlp down", 0)) == (qkv, down) and not found.warned


@pytest.mark.parametrize("pattern", ["re:(.*)*x", "re:[", "model.layers.0.self_attn.mystery_proj"])
def test_a_module_that_cannot_be_placed_is_named(pattern):
    found = layers(LLAMA | {"quantization_config": COMPRESSED | {"ignore": [pattern]}})
    assert int8_counts(found)["qkv"] == 3 and pattern[-4:].strip("re:") in found.warned


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        ({"torch_dtype": None}, "names no dtype; using float16"),
        ({"torch_dtype": "float8_e4m3fn"}, "'float8_e4m3fn' weights are not supported"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, "'w4a16' weights"),
        ({"quantize": "w8a16"}, "'w8a16' weights are not supported here; using bfloat16"),
    ],
)
def test_types_that_the_chip_lacks_fall_back_with_a_warning(stated, named):
    found = layers(LLAMA | stated)
    assert named in found.warned and found["qkv"].workload["dtype"].endswith("float16")


def test_experts_beside_an_mlp_that_is_left_out_stay_quantised():
    stated = {"model_type": "gemma4_text", "enable_moe_block": True}
    left_out = COMPRESSED | {"ignore": ["model.language_model.layers.*.mlp*"]}
    counts = int8_counts(layers(LLAMA | EXPERTS | stated | {"quantization_config": left_out}))
    assert counts["expert down"] == 3 and "mlp down" not in counts


@pytest.mark.parametrize(("down", "is_named"), [("W8A8_DYNAMIC", False), ("FLOAT", True)])
def test_an_expert_with_two_schemes_is_named(down, is_named):
    expert = "model.layers.0.mlp.experts.0"
    tensors = {f"{expert}.up_proj.weight": "W8A8_DYNAMIC", f"{expert}.down_proj.weight": down}
    found = layers(
        LLAMA | EXPERTS | {"quantization_config": tensors | {"model_quant_type": "W8A8"}}
    )
    assert ("experts.0.down_proj" in found.warned) == is_named


def test_all_weights_are_nz_on_310p():
    assert layers(LLAMA, device="ascend310p3").fields("head", *TYPES)[1:] == ["float16", True, "nz"]


def test_experts_keep_their_scheme_for_other_tuners(tmp_path):
    fp8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 64]}
    model = read_model(
        LLAMA | EXPERTS | {"quantization_config": fp8}, tmp_path / "c.json", Ranks(tp=2)
    )
    (experts,) = model.experts
    assert (experts.held, experts.top_k, experts.input_width, experts.width) == (16, 3, 256, 48)
    assert experts.scheme == Scheme("fp8", dynamic=True, block_shape=(128, 64))


@pytest.mark.parametrize(("text", "cause"), [("{", "not valid JSON"), ("[]", "a JSON object")])
def test_a_damaged_file_beside_the_config_is_named(tmp_path, text, cause):
    (tmp_path / "hf_quant_config.json").write_text(text)
    with pytest.raises(InputError, match=f"hf_quant_config.json.*{cause}"):
        layers(LLAMA, folder=tmp_path)
