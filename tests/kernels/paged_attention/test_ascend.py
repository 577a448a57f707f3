import dataclasses
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.paged_attention.execution import execute
from tiletune import devices
from tiletune.devices.ascend.files import built_in_names
from tiletune.errors import InputError
from tiletune.formats.akg import dims
from tiletune.kernels.configs import columns_of
from tiletune.kernels.paged_attention.ascend import cost
from tiletune.kernels.paged_attention.kernel import KERNEL
from tiletune.kernels.paged_attention.reference import reference, sample_inputs
from tiletune.kernels.space import Space

CHIP = devices.find("ascend910b2")
LLAMA = {"num_tokens": 8, "num_heads": 32, "kv_heads": 8, "head_size": 128, "context": 2048}


def space_of(chip=CHIP, **changes):
    return Space.of(KERNEL.workload(LLAMA | changes), chip)


def time_us(space, split):
    return space.model.predict_one({"headSplit": split})


@st.composite
def small_cases(draw):
    kv_heads = draw(st.integers(1, 5))
    space = space_of(
        devices.find(draw(st.sampled_from(["ascend910b2", "ascend910b3", "ascend950pr"]))),
        num_tokens=draw(st.integers(1, 7)),
        num_heads=kv_heads * draw(st.integers(1, 8)),
        kv_heads=kv_heads,
        head_size=draw(st.sampled_from([8, 16, 24])),
        context=draw(st.integers(1, 300)),
        block_size=draw(st.sampled_from([7, 16, 64, 128])),
        dtype=draw(st.sampled_from(["float16", "bfloat16", "float32"])),
        mask=draw(st.booleans()),
    )
    return space, {"headSplit": draw(st.sampled_from(space.configs()["headSplit"].tolist()))}


def test_reference_on_a_case_worked_by_hand():
    work = KERNEL.workload(
        {"num_tokens": 1, "num_heads": 1, "head_size": 1, "context": 3, "block_size": 2}
        | {"dtype": "float32", "mask": True}
    )
    inputs = {
        "query": np.array([[[1.0]]]),
        "key_cache": np.array([np.log(2), 99, 0, 0]).reshape(2, 2, 1, 1),
        "value_cache": np.array([30.0, 99, 6, 12]).reshape(2, 2, 1, 1),
        "block_table": np.array([[1, 0]]),
        "context_lens": np.array([3]),
        "mask": np.array([[0, np.log(3), 0]]),
    }
    assert reference(work, inputs)["output"].item() == pytest.approx((6 + 3 * 12 + 2 * 30) / 6)


@given(small_cases())
def test_any_legal_config_matches_the_reference(case):
    space, config = case
    inputs = sample_inputs(space.workload)
    tolerance = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5}[space.workload["dtype"]]
    np.testing.assert_allclose(
        execute(space, config, inputs)["output"],
        reference(space.workload, inputs)["output"],
        rtol=tolerance,
        atol=tolerance,
    )


@given(small_cases())
def test_each_head_is_done_exactly_once(case):
    space, config = case
    cores = space.plan(config)["blockDim"]
    done = Counter(
        (sequence, head)
        for core in range(cores)
        for sequence, heads in space.problem.tasks_of(core, cores, config["headSplit"])
        for head in heads
    )
    assert len(done) == space.workload["num_tokens"] * space.workload["num_heads"]
    assert set(done.values()) == {1}


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 9), st.integers(1, 32))
def test_the_model_counts_each_cores_tasks_as_they_are_dealt(sequences, kv_heads, group, split):
    problem = space_of(num_tokens=sequences, num_heads=kv_heads * group, kv_heads=kv_heads).problem
    split = min(split, problem.heads)
    tasks, counts = cost.dealt(problem, (split,), 24)
    for core in range(24):
        listed = [heads for _, heads in problem.tasks_of(core, 24, split)]
        assert counts[0, core] @ tasks.heads[0] == sum(map(len, listed))
        touched = sum(len({head // group for head in heads}) for heads in listed)
        assert counts[0, core] @ tasks.kv_heads[0] == touched


@pytest.mark.parametrize(
    ("sequences", "heads", "split"),
    [(8, 32, 11), (16, 32, 8), (1, 32, 2), (1, 8, 1), (128, 64, 32), (12, 40, 20)],
)
def test_default_is_the_vendors(sequences, heads, split):
    assert space_of(num_tokens=sequences, num_heads=heads).default() == {"headSplit": split}


def test_plan():
    plan = space_of(context=1000).plan({"headSplit": 11})
    expected = {"headLoop": 3, "headTail": 10, "coreLoop": 24, "blockDim": 24}
    expected |= {"headsPerMultiply": 1, "chunkTokens": 256, "chunkLoop": 4, "chunkTail": 232}
    assert plan == {"headSplit": 11} | expected


@pytest.mark.parametrize(
    ("page", "head_size", "context", "chunk"),
    [(128, 128, 200, 128), (16, 128, 999, 32), (64, 128, 999, 256), (512, 256, 999, 128)],
)
def test_chunk_size(page, head_size, context, chunk):
    space = space_of(block_size=page, head_size=head_size, context=context)
    assert space.plan(space.default())["chunkTokens"] == chunk


@pytest.mark.parametrize(
    ("heads", "split", "refusal"),
    [
        (64, 0, "headSplit: headSplit = 0, under 1"),
        (8, 9, "heads: headSplit = 9, over 8"),
        (64, 33, "head buffers: headSplit = 33, over 32"),
        (64, 32, None),
    ],
)
def test_limits(heads, split, refusal):
    assert space_of(num_heads=heads).refusal({"headSplit": split}) == refusal


def test_what_the_limits_remove():
    assert space_of(num_heads=40).model.removed_by_limit() == (40, {"head buffers": 8})


def test_a_page_too_large_for_any_config():
    with pytest.raises(InputError, match=r"block_size\*head_size = 32768 elements, over 16384"):
        space_of(block_size=256).default()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_dtype_that_the_cube_lacks(dtype):
    with pytest.raises(InputError, match=f"ascend310p3 has no {dtype}"):
        space_of(devices.find("ascend310p3"), dtype=dtype)


@pytest.mark.parametrize("name", built_in_names())
def test_no_chip_beats_its_roofline(name):
    space = space_of(devices.find(name))
    parts = space.model.breakdown(space.default())
    assert (
        space.model.cost(space.configs()).min() > parts.compulsory_bytes / parts.peak_bytes_per_us
    )
    assert parts.launch_us + max(parts.core_us) == pytest.approx(
        space.model.predict_one(space.default())
    )
    assert max(parts.pipe_us.values()) <= max(parts.core_us)


def test_splitting_a_kv_head_costs_time():
    space = space_of()
    assert time_us(space, 12) < time_us(space, 11)
    assert time_us(space, 4) < time_us(space, 2) < time_us(space, 1)
    hit_rates = [space.model.breakdown({"headSplit": n}).l2_hit_rate for n in (1, 2, 4)]
    assert hit_rates == [0.75, 0.5, 0.0]


def test_idle_cores_cost_time():
    space = space_of(num_tokens=1, kv_heads=32)
    assert time_us(space, 32) > 5 * time_us(space, 2)
    assert np.count_nonzero(space.model.breakdown({"headSplit": 8}).core_us) == 4


def test_a_mask_is_work_for_the_vector_cores():
    plain, masked = (
        space_of(mask=mask).model.breakdown({"headSplit": 8}) for mask in (False, True)
    )
    assert masked.pipe_us["V"] > 1.2 * plain.pipe_us["V"]


def test_a_shared_head_is_fetched_again_once_l2_has_lost_it():
    shape = {"num_tokens": 1, "num_heads": 48, "kv_heads": 1}
    small = space_of(dataclasses.replace(CHIP, l2_bytes=2**16), **shape)
    assert small.model.breakdown({"headSplit": 1}).l2_hit_rate == pytest.approx(46 / 48)
    assert space_of(**shape).model.breakdown({"headSplit": 1}).l2_hit_rate == pytest.approx(47 / 48)


def test_a_time_does_not_depend_on_the_other_rows():
    space = space_of(num_tokens=37)
    together = space.model.cost(columns_of(*({"headSplit": n} for n in (7, 32, 1, 7))))
    assert together.tolist() == [time_us(space, n) for n in (7, 32, 1, 7)]


@pytest.mark.parametrize("large", ["num_tokens", "num_heads", "context"])
def test_the_largest_sizes(large):
    sizes = dict.fromkeys(["num_tokens", "num_heads", "kv_heads", "context"], 1)
    space = space_of(**sizes | {large: 2**31 - 1})
    times = space.model.cost(space.configs())
    assert np.all(np.isfinite(times) & (times > 1e4))


def test_adapt_offers_splits_that_line_up():
    assert [c["headSplit"] for c in space_of().adapt({"headSplit": 7})] == [7, 4, 8]


def test_akg_round_trip():
    space = space_of()
    assert dims.attrs_of(space, {"headSplit": 12}) == {"dim": "0 0 12 12"}
    assert dims.config_of(space, {"dim": "0 0 12 1"}) == {"headSplit": 12}
    for attrs in ({}, {"dim": "0 0 12"}, {"dim": 7}, {"dim": "0 0 1 1 0 1 2 2"}):
        with pytest.raises(InputError, match="dim"):
            dims.config_of(space, attrs)


def test_the_simulation_agrees():
    space = space_of(num_tokens=6, num_heads=16, kv_heads=4, context=700)
    fast = space.model.cost(space.configs())
    slow = np.array([space.model.simulate({"headSplit": n}).time_us for n in range(1, 17)])
    assert slow[fast.argmin()] <= 1.03 * slow.min()
    np.testing.assert_allclose(fast, slow, rtol=0.15)
