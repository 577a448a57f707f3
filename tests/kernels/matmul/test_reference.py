import numpy as np
import pytest

from tiletune import kernels
from tiletune.errors import InputError
from tiletune.kernels.matmul import reference


def workload(**fields):
    return kernels.built_in("matmul").workload(fields)


def test_worked_example_with_transposed_b_and_a_bias():
    work = workload(m=1, k=3, n=2, trans_b=True, bias=True)
    inputs = {"a": [[[1, 2, 3]]], "b": [[[1, 0, 1], [0, 2, 0]]], "bias": [10, 20]}
    c = reference.reference(work, {name: np.array(v) for name, v in inputs.items()})["c"]
    assert c.tolist() == [[[14, 24]]]
    assert c.dtype == np.float16


def test_int8_output_saturates():
    work = workload(m=1, k=2, n=2, dtype="int8", out_dtype="int8")
    inputs = {"a": np.int8([[[100, 100]]]), "b": np.int8([[[2, -2], [1, -1]]])}
    assert reference.reference(work, inputs)["c"].tolist() == [[[127, -128]]]


def test_nz_stores_strips_of_32_bytes():
    matrix = np.arange(3 * 20).reshape(1, 3, 20)
    blocked = reference.to_nz(matrix, "float16")
    assert blocked.shape == (1, 2, 16, 16)
    assert blocked[0, 1, 2, :5].tolist() == [56, 57, 58, 59, 0]
    assert np.array_equal(reference.from_nz(blocked, 3, 20), matrix)


def test_layout_does_not_change_the_result():
    plain = workload(m=5, k=40, n=33, batch=2, dtype="int8", trans_a=True)
    blocked = plain.replace(a_format="nz", b_format="nz")
    results = [reference.reference(w, reference.sample_inputs(w))["c"] for w in (plain, blocked)]
    assert results[0].any()
    assert np.array_equal(*results)


def test_w8a8_scales_the_sum_with_its_bias_and_int8_weights_alone_without():
    inputs = {"a": [[[1, 2], [3, 4]]], "b": [[[1, 0], [1, 2]]], "bias": [1, 0]}
    inputs = {name: np.array(v) for name, v in (inputs | {"weight_scale": [0.5, 2]}).items()}
    weights_only = workload(m=2, k=2, n=2, bias=True, weight_dtype="int8")
    assert reference.reference(weights_only, inputs)["c"].tolist() == [[[2.5, 8], [4.5, 16]]]
    w8a8 = workload(m=2, k=2, n=2, bias=True, dtype="int8", token_scale=True)
    inputs["token_scale"] = np.array([[[1], [10]]])
    assert reference.reference(w8a8, inputs)["c"].tolist() == [[[2, 8], [40, 160]]]


def test_implied_scales_are_the_same_workload_as_stated_ones():
    short = workload(m=1, k=2, n=3, dtype="int8", token_scale=True)
    assert short == short.replace(weight_scale="channel", out_dtype="fp16", weight_dtype="int8")
    assert str(short) == "matmul m=1 k=2 n=3 dtype=int8 token_scale=true"
    assert "scale" not in workload(m=1, k=2, n=3, dtype="int8", weight_scale="none").key


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"weight_dtype": "float32"}, "weight_dtype is float32"),
        ({"token_scale": True}, "token_scale needs dtype=int8"),
        ({"weight_scale": "channel"}, "needs int8 weights"),
        ({"weight_dtype": "int8", "weight_scale": "none"}, "need a weight_scale"),
        ({"dtype": "int8", "weight_scale": "tensor", "out_dtype": "int32"}, "int8 and scales"),
    ],
)
def test_types_and_scales_that_do_not_go_together(fields, message):
    with pytest.raises(InputError, match=message):
        workload(m=1, k=2, n=3, **fields)
