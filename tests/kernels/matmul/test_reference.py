import numpy as np

from tiletune import kernels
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
