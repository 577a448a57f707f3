import math
import pickle
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune import bounds
from tiletune.errors import InputError
from tiletune.kernels.elementwise.kernel import KERNEL, graph_of
from tiletune.kernels.elementwise.parser import parse
from tiletune.kernels.elementwise.printer import canonical_text
from tiletune.kernels.elementwise.reference import evaluate, sample_inputs


def workload(expr, **fields):
    return KERNEL.workload({"expr": expr, **fields})


def run(expr, dtype="float64", **inputs):
    shapes = {name: np.shape(value) for name, value in inputs.items()}
    return evaluate(graph_of(workload(expr, dtype=dtype, **shapes)), inputs)


RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 6, 10))
B = RANDOM.normal(size=10)
CENTRED = X - X.mean(axis=-1, keepdims=True)
SOFTMAX = np.exp(X) / np.exp(X).sum(axis=0)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("-x**2 + b/(y - 3)", -(X**2) + B / (Y - 3)),
        ("2**-x * 2**3**2", 2**-X * 512),
        ("x - (y - b)", X - Y + B),
        ("where((x > y) & ~(b <= 0), x, -inf)", np.where((X > Y) & (B > 0), X, -np.inf)),
        ("max(x, 0) + relu(y) + min(x, y)", X.clip(0) + Y.clip(0) + np.minimum(X, Y)),
        ("(x > 0) * 0.5", (X > 0) * 0.5),
        ("gelu(x)", X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2),
        ("gelu_tanh(x)", X * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))) / 2),
        ("fast_gelu(x)", X / (1 + np.exp(-1.702 * X))),
        ("silu(x) - x*sigmoid(x) + square(y)", Y**2),
        ("sum(x)", [X.sum()]),
        ("max(x, axis=0) - min(y, axis=-2)", X.max(axis=0) - Y.min(axis=0)),
        ("x - mean(x, -1, keepdims=True)", CENTRED),
        ("softmax(x, axis=0)", SOFTMAX),
        ("log_softmax(x, 0)", np.log(SOFTMAX)),
        ("rms_norm(x, eps=0.5)*b", X / np.sqrt((X**2).mean(axis=1, keepdims=True) + 0.5) * B),
        ("layer_norm(x)", CENTRED / np.sqrt(X.var(axis=1, keepdims=True) + 1e-5)),
        ("quantize(x)", np.rint(X * 127 / np.abs(X).max(axis=1, keepdims=True))),
        ("x[1:5:2, -4:] * y[:2][..., :4]", X[1:5:2, -4:] * Y[:2, :4]),
        ("transpose(reshape(x, (3, -1, 5)), (2, 0, 1))", X.reshape(3, 4, 5).transpose(2, 0, 1)),
        ("tile(b, (2, 3))", np.tile(B, (2, 3))),
        ("broadcast(b, x) + x", B + X),
        ("from_nz(to_nz(x), x)", X),
        ("cast(x*3, int32)/2", np.trunc(X * 3) / 2),
    ],
)
def test_reference_matches_numpy(expr, expected):
    inputs = {name: {"x": X, "y": Y, "b": B}[name] for name in parse(expr).names()}
    result = run(expr, **inputs)["out"]
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-12)


def test_nz_layout_holds_columns_of_blocks():
    x = np.arange(20 * 40).reshape(20, 40)
    blocked = run("to_nz(x)", x=x)["out"]
    assert blocked.shape == (3, 2, 16, 16)
    assert blocked[2, 1, 3, 5] == x[16 + 3, 32 + 5]
    assert not blocked[:, 1, 4:].any()


def test_a_narrowing_cast_rounds_once_for_both_of_its_uses():
    x = np.array([1 + 2**-12], dtype=np.float32)
    outputs = run("h = cast(x, fp16); h, cast(h, fp32) - 1", "float32", x=x)
    assert (outputs["out0"].dtype, outputs["out0"][0], outputs["out1"][0]) == (np.float16, 1, 0)


def test_norms_of_float16_do_not_overflow():
    x = np.full((1, 4096), 300, dtype=np.float16)
    result = run("rms_norm(x)", "float16", x=x)["out"]
    assert result.dtype == np.float16
    assert (result == 1).all()


def test_assign_overwrites_an_input_and_passes_its_value_on():
    outputs = run("2*assign(x, x - y)", x=X, y=Y)
    assert list(outputs) == ["out", "x"]
    np.testing.assert_array_equal(outputs["x"], X - Y)
    np.testing.assert_array_equal(outputs["out"], 2 * (X - Y))


def test_mixed_dtypes_meet_through_casts():
    graph = graph_of(workload("w: fp32; n: int32; x*w, x*n, n+1", x=4, w=4, n=4))
    assert [graph.nodes[o.node].dtype for o in graph.outputs] == ["float32", "float16", "int32"]
    for node in graph.nodes:
        assert len({operand.dtype for operand in graph.operands(node)}) <= 1


def test_spelling_does_not_change_a_workload():
    plain = workload("gelu(x+b)*y", x="4096x1280", b=1280, y="4096x1280")
    assert str(plain) == "elementwise expr='gelu(x+b)*y' x=4096x1280 b=1280 y=4096x1280"
    for expr in (" GELU( x + b ) * (y) ", "b: fp16\r\n  s = x+b\r\n  g = gelu(s); g*y;"):
        other = KERNEL.workload({"y": (4096, 1280), "EXPR": expr, "b": "1280", "x": "4096X1280"})
        assert (other, graph_of(other)) == (plain, graph_of(plain))
    assert pickle.loads(pickle.dumps(plain)) == plain


def test_order_of_independent_statements_does_not_matter():
    first = workload("p = exp(x); q = log(x); r = p*q; r, r + p*2.0", x=8)
    assert first == workload("v = log(x); u = exp(x); u*v, u*v + u*2", x=8)
    assert first["expr"] == "t0=exp(x); t1=t0*log(x); t1, t1+t0*2"


def test_sizes_and_seed_stay_out_of_the_expr():
    small, large = (workload("reshape(X, s)+x", X=(n, 8), s=8 * n, x=1) for n in (4, 64))
    assert small["expr"] == large["expr"]
    assert set(small.size_fields) == {"X", "s", "x"}
    assert workload("dropout(x)", x=8, seed=1) == workload("dropout(x)", x=8, seed=2)


def test_a_long_chain_prints_within_the_nesting_limit():
    chain = workload("t=x;" + "t=t*y+1;" * 500 + "t", x=4, y=4)
    assert workload(chain["expr"], x=4, y=4) == chain


@pytest.mark.parametrize(
    ("expr", "fields", "message"),
    [
        ("gleu(x)", {}, "Did you mean 'gelu'"),
        ("x+b", {}, "missing the shape of b"),
        ("x", {"dtpye": "fp16"}, "Did you mean 'dtype'"),
        ("x+y", {"Y": 4}, "Did you mean 'y'"),
        ("x+b", {"b": 5}, "add: shapes 4x8 and 5 do not broadcast"),
        ("x+b", {"b": "4x0"}, "field b: 0 is not a size"),
        ("x+", {}, "invalid syntax"),
        ("x^2", {}, "'^' has no meaning"),
        ("__import__('os').getcwd()", {}, "cannot read"),
        ("y = x+1", {}, "has no result"),
        ("t = x+1; x", {}, "t is computed and never used"),
        ("y: bool; x", {}, "unknown input 'y'"),
        ("x+dtype", {}, "dtype is reserved"),
        ("sum(x, axis=2)", {}, "4x8 has no axis 2"),
        ("sum(x, axis=(1, -1))", {}, "twice"),
        ("sum(x, dim=1)", {}, "unknown option 'dim'"),
        ("exp(x, x)", {}, "does not match exp(x)"),
        ("cast(x)", {}, "dtype is missing"),
        ("reshape(x, (5, -1))", {}, "differ in their element count"),
        ("x[4:]", {}, "takes nothing"),
        ("x[0]", {}, "Use slices"),
        ("assign(x+1, x)", {}, "must be an input"),
        ("x+300", {"dtype": "int8"}, "300 does not fit int8"),
        ("x+0/0", {}, "nan"),
        ("x*y", {"x": (2**30, 1), "y": 2**30}, "over the limit"),
        ("dropout(x, 1)", {}, "must be under 1"),
        ("dropout(x)+normal(x)", {}, "only once"),
        ("dropout_mask(x, m)", {"m": 4}, "give m=4x8"),
        pytest.param("-" * 60000 + "x", {}, "nested more than 64", id="prefixes"),
        pytest.param("x" + "+x" * 30000, {}, "nested more than 64", id="sum"),
        pytest.param("x=x+1;" * 1025 + "x", {}, "limit of 1024 ops", id="ops"),
        pytest.param("x" + " " * bounds.EXPRESSION_CHARS, {}, "characters", id="length"),
    ],
)
def test_bad_input_names_its_cause(expr, fields, message):
    with pytest.raises(InputError, match=re.escape(message)):
        workload(expr, **{"x": "4x8", **fields})


def combined(parts):
    signs = st.sampled_from(["+", "-", "*", "/", "**", "<", "==", "&", "|"])
    calls = ["-{}", "~{}", "exp({})", "sum({}, -1, True)", "cast({}, i8)", "{}[::2]", "softmax({})"]
    return st.one_of(
        st.builds("({}) {} ({})".format, parts, signs, parts),
        st.builds(lambda call, part: call.format(f"({part})"), st.sampled_from(calls), parts),
    )


@settings(max_examples=200)
@given(st.recursive(st.sampled_from(["x", "t0", "2", "-0.5", "1e-7", "inf"]), combined))
def test_canonical_text_reads_back_as_the_same_graph(expr):
    program = parse(expr)
    text = canonical_text(program, "float16")
    again = parse(text)
    assert canonical_text(again, "float16") == text
    ordered = [
        [(p.terms[at].op, p.terms[at].options) for at in p.in_order()] for p in (program, again)
    ]
    assert ordered[0] == ordered[1]
    with suppress(InputError):
        graph = graph_of(workload(expr, **dict.fromkeys(program.names(), "3x4")))
        result, node = evaluate(graph, sample_inputs(graph))["out"], graph.nodes[-1]
        assert (result.shape, result.dtype) == (node.shape, node.dtype)


TOKENS = """x s ( ( ) ) [ ] , , : ; = + - * ** < ~ . ... 0 1 -1 2.5 1e999 99999999999999999999
True None 'a' axis= p= sum( mean( reshape( tile( transpose( cast(
assign( uniform( dropout( to_nz( int8"""


@settings(max_examples=400)
@given(st.one_of(st.text(max_size=20), st.lists(st.sampled_from(TOKENS.split())).map("".join)))
def test_any_text_is_read_or_refused(text):
    with suppress(InputError):
        read = workload(text, **dict.fromkeys(parse(text).names(), "2x2"))
        assert read.replace() == read
