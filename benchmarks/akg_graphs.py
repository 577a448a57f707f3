"""Kernel descriptions of our own: the graphs that MindSpore fuses in BERT- and Llama-style models.

`descriptions(count, seed)` draws each family in turn at random sizes, round and ragged.
"""

import json
import random
from itertools import cycle, islice

import numpy as np

F16, F32 = "float16", "float32"
COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual", "Equal")


class Builder:
    """`g.Mul(x, 0.5)` appends an op and returns its output tensor."""

    def __init__(self):
        self.inputs, self.ops = [], []

    def input(self, shape, dtype):
        self.inputs.append(tensor(f"input_{len(self.inputs)}", shape, dtype))
        return self.inputs[-1]

    def __getattr__(self, name):
        return lambda *operands: self.op(name, operands)

    def op(self, name, operands, shape=None, dtype=None, layout="DefaultFormat", **attrs):
        tensors = [one for one in operands if isinstance(one, dict)]
        like = tensors[-1]["data_type"]
        if shape is None:
            shape = np.broadcast_shapes(*(one["shape"] for one in tensors))
        dtype = dtype or ("bool" if name in COMPARISONS else like)
        output = tensor(f"output_0_{len(self.ops)}", shape, dtype) | {"format": layout}
        slots = [
            [one if isinstance(one, dict) else self.constant(one, position, like)]
            for position, one in enumerate(operands)
        ]
        listed = [{"name": key, "value": value} for key, value in attrs.items()]
        self.ops.append(
            {"name": name, "input_desc": slots, "output_desc": [output], "attr": listed or None}
        )
        return output

    def constant(self, value, position, dtype):
        return tensor(f"input_c{len(self.ops)}_{position}", [1], dtype) | {"value": value}

    def cast(self, x, dtype):
        return x if x["data_type"] == dtype else self.op("Cast", [x], dtype=dtype, dst_type=dtype)

    def reduce(self, x, *axes, name="ReduceSum", keep=True):
        axes = [axis % len(x["shape"]) for axis in axes]
        sizes = enumerate(x["shape"])
        shape = [1 if i in axes else size for i, size in sizes if keep or i not in axes]
        return self.op(name, [x], shape or [1], axis=axes, keep_dims=keep)

    def shaped(self, name, x, shape):
        output = self.op(name, [x], shape)
        self.ops[-1]["attr"] = [{"name": "shape", "value": list(shape)}]
        return output

    def assign(self, target, value, result):
        return self.op("InplaceAssign", [target, value, result], result["shape"], fake_output=False)

    def description(self, name, outputs):
        return {
            "op": name,
            "composite": True,
            "process": "aicore",
            "platform": "AKG",
            "input_desc": [[one] for one in self.inputs],
            "op_desc": self.ops,
            "output_desc": outputs if isinstance(outputs, list) else [outputs],
        }


def tensor(name, shape, dtype):
    sizes = [int(size) for size in shape]
    fields = {"shape": sizes, "data_type": dtype, "format": "DefaultFormat"}
    return {"name": name, "tensor_name": name, **fields}


FAMILIES = {}


def family(make):
    """`make(g, b, r, c, dtype)` builds a graph over batch, rows and columns."""
    FAMILIES[make.__name__] = make
    return make


@family
def residual(g, b, r, c, t):
    return g.Add(g.Mul(g.input([b, r, c], t), 0.5), g.input([b, r, c], t))


@family
def bias_gelu(g, b, r, c, t):
    x = g.Add(g.input([r, c], t), g.input([c], t))
    inner = g.Mul(g.Add(x, g.Mul(g.Mul(g.Mul(x, x), x), 0.044715)), -1.5957)
    return [x, g.RealDiv(x, g.Add(g.Exp(inner), 1.0))]


@family
def tanh_gelu(g, b, r, c, t):
    x = g.cast(g.input([r, c], t), F32)
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.7979)
    return g.cast(g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0)), t)


@family
def swiglu(g, b, r, c, t):
    gate, up = (g.cast(g.input([r, c], t), F32) for _ in range(2))
    return g.cast(g.Mul(g.RealDiv(gate, g.Add(g.Exp(g.Neg(gate)), 1.0)), up), t)


@family
def sliced_gate(g, b, r, c, t):
    x = g.input([b, r, 2 * c], t)
    value, gate = (
        g.op("StridedSliceV2", [x], [b, r, c], begin=[at], end=[at + c], axes=[2], strides=[1])
        for at in (0, c)
    )
    return g.Mul(value, g.FastGeLU(gate))


@family
def rotary(g, b, r, c, t):
    x, turned = g.input([b, 8, r, c], t), g.input([b, 8, r, c], t)
    return g.Add(g.Mul(x, g.input([1, 1, r, c], t)), g.Mul(turned, g.input([1, 1, r, c], t)))


@family
def attention_mask(g, b, r, c, t):
    mask = g.Mul(g.Sub(1.0, g.input([b, 1, 1, c], t)), -10000.0)
    return g.Add(g.Mul(g.input([b, 4, r, c], t), 0.125), mask)


@family
def channel_affine(g, b, r, c, t):
    x = g.Mul(g.input([b, r, c], t), g.input([1, r, 1], t))
    return g.Maximum(g.Add(x, g.input([1, r, 1], t)), 0.0)


@family
def outer_product(g, b, r, c, t):
    return g.Mul(g.input([r, 1], t), g.input([1, c], t))


@family
def dropout(g, b, r, c, t):
    keep = g.cast(g.LessEqual(g.input([r, c], t), 0.9), t)
    return [keep, g.Add(g.Mul(g.Mul(g.input([r, c], t), 1.11), keep), g.input([r, c], t))]


@family
def masked_fill(g, b, r, c, t):
    return g.Select(g.input([r, c], "bool"), g.input([r, c], t), g.input([r, c], t))


@family
def relu_backward(g, b, r, c, t):
    return g.Select(g.Greater(g.input([r, c], t), 0.0), g.input([r, c], t), 0.0)


@family
def threshold(g, b, r, c, t):
    return g.Greater(g.Abs(g.input([r, c], t)), g.input([c], t))


@family
def token_weights(g, b, r, c, t):
    weights = g.shaped("Reshape", g.cast(g.input([r], "int32"), t), [r, 1])
    return g.Mul(g.shaped("BroadcastTo", weights, [r, c]), g.input([r, c], t))


@family
def reshaped_bias(g, b, r, c, t):
    x = g.shaped("Reshape", g.Add(g.input([b * r, c], t), g.input([c], t)), [b, r, c])
    return g.Add(x, g.input([b, r, c], t))


@family
def moments(g, b, r, c, t):
    x = g.cast(g.input([b, r, c], t), F32)
    return [g.Mul(g.reduce(one, -1), 1 / c) for one in (x, g.Mul(x, x))]


@family
def normalise(g, b, r, c, t):
    centred = g.Sub(g.input([r, c], t), g.input([r, 1], t))
    x = g.Mul(centred, g.Rsqrt(g.Add(g.input([r, 1], t), 1e-3)))
    return g.Add(g.Mul(x, g.input([c], t)), g.input([c], t))


@family
def layernorm(g, b, r, c, t):
    x = g.cast(g.input([r, c], t), F32)
    mean = g.Mul(g.reduce(x, -1), 1 / c)
    centred = g.Sub(x, mean)
    variance = g.Mul(g.reduce(g.Mul(centred, centred), -1), 1 / c)
    x = g.Mul(centred, g.Rsqrt(g.Add(variance, 1e-5)))
    return [g.cast(g.Add(g.Mul(x, g.input([c], F32)), g.input([c], F32)), t), mean, variance]


@family
def rmsnorm(g, b, r, c, t):
    x = g.cast(g.input([b, r, c], t), F32)
    scale = g.Rsqrt(g.Add(g.Mul(g.reduce(g.Mul(x, x), -1), 1 / c), 1e-6))
    return g.Mul(g.cast(g.Mul(x, scale), t), g.input([c], t))


@family
def layernorm_backward(g, b, r, c, t):
    x, scaled = g.input([r, c], t), g.Mul(g.input([r, c], t), g.input([c], t))
    means = [g.Mul(g.reduce(one, -1), 1 / c) for one in (scaled, g.Mul(scaled, x))]
    return g.Mul(g.Sub(g.Sub(scaled, means[0]), g.Mul(x, means[1])), g.input([r, 1], t))


@family
def affine_backward(g, b, r, c, t):
    dy = g.cast(g.input([r, c], t), F32)
    x = g.Mul(g.Sub(g.cast(g.input([r, c], t), F32), g.input([r, 1], F32)), g.input([r, 1], F32))
    return [g.reduce(one, 0, keep=False) for one in (dy, g.Mul(dy, x))]


@family
def softmax(g, b, r, c, t):
    x = g.input([b, r, c], t)
    powers = g.Exp(g.Sub(x, g.reduce(x, -1, name="ReduceMax")))
    return g.RealDiv(powers, g.reduce(powers, -1))


@family
def softmax_backward(g, b, r, c, t):
    y, dy = g.input([r, c], t), g.input([r, c], t)
    return g.Mul(g.Sub(dy, g.reduce(g.Mul(y, dy), -1)), y)


@family
def exp_sum(g, b, r, c, t):
    powers = g.Exp(g.Sub(g.input([r, c], t), g.input([r, 1], t)))
    return [powers, g.reduce(powers, -1)]


@family
def row_max(g, b, r, c, t):
    return g.reduce(g.Add(g.input([r, c], t), g.input([c], t)), -1, name="ReduceMax", keep=False)


@family
def bias_gradient(g, b, r, c, t):
    total = g.reduce(g.cast(g.input([b, r, c], t), F32), 0, 1, keep=False)
    return g.cast(g.Mul(total, g.input([1], F32)), t)


@family
def summed_gradients(g, b, r, c, t):
    x = g.Add(g.input([r, c], t), g.input([r, c], t))
    return [x, g.reduce(x, 0, keep=False)]


@family
def middle_sum(g, b, r, c, t):
    return g.reduce(g.Mul(g.input([b, r, c], t), g.input([b, r, 1], t)), 1, keep=False)


@family
def channel_sum(g, b, r, c, t):
    return g.reduce(g.cast(g.input([b, r, c], t), F32), 0, 2)


@family
def square_sum(g, b, r, c, t):
    x = g.cast(g.input([r, c], t), F32)
    return g.reduce(g.Mul(x, x), 0, 1, keep=False)


@family
def adam(g, b, r, c, t):
    weight, m, v = (g.input([r, c], F32) for _ in range(3))
    gradient, rate = g.cast(g.input([r, c], t), F32), g.input([1], F32)
    new_m = g.Add(g.Mul(m, 0.9), g.Mul(gradient, 0.1))
    new_v = g.Add(g.Mul(v, 0.999), g.Mul(g.Mul(gradient, gradient), 0.001))
    step = g.Add(g.RealDiv(new_m, g.Add(g.Sqrt(new_v), 1e-6)), g.Mul(weight, 0.01))
    new = g.Sub(weight, g.Mul(step, rate))
    return g.assign(v, new_v, g.assign(m, new_m, g.assign(weight, new, new)))


@family
def clip(g, b, r, c, t):
    scale = g.Reciprocal(g.Maximum(g.Sqrt(g.input([1], F32)), 1.0))
    return g.cast(g.Mul(g.cast(g.input([r, c], t), F32), scale), F16)


@family
def split_heads(g, b, r, c, t):
    x = g.Mul(g.input([b, r, 4, c], t), 0.125)
    return g.op("Transpose", [x], [b, 4, r, c], perm=[0, 2, 1, 3])


@family
def transposed(g, b, r, c, t):
    return g.Add(g.op("Transpose", [g.input([r, c], t)], [c, r], perm=[1, 0]), g.input([c, r], t))


@family
def to_fractal(g, b, r, c, t):
    rows, columns = -(-r // 16), -(-c // 16)
    x = g.cast(g.input([16 * rows, 16 * columns], t), F16)
    formats = {"src_format": "DefaultFormat", "dst_format": "FRACTAL_NZ"}
    return g.op("TransData", [x], [columns, rows, 16, 16], layout="FRACTAL_NZ", **formats)


@family
def from_fractal(g, b, r, c, t):
    rows, columns = -(-r // 16), -(-c // 16)
    x = g.input([columns, rows, 16, 16], t)
    x["format"] = "FRACTAL_NZ"
    scaled = g.op("Mul", [x, 0.5], layout="FRACTAL_NZ")
    formats = {"src_format": "FRACTAL_NZ", "dst_format": "DefaultFormat"}
    return g.op("TransData", [scaled], [16 * rows, 16 * columns], **formats)


def describe(name, batch, rows, columns, dtype):
    g = Builder()
    outputs = FAMILIES[name](g, batch, rows, columns, dtype)
    return g.description(f"Fused_{name}_{batch}_{rows}_{columns}_{dtype}", outputs)


def descriptions(count, seed=0):
    """`count` descriptions, each with sizes of its own."""
    rng, drawn = random.Random(seed), set()
    for name in islice(cycle(FAMILIES), count):
        sizes = draw_sizes(rng)
        while (name, *sizes[1:]) in drawn:
            sizes = draw_sizes(rng)
        drawn.add((name, *sizes[1:]))
        yield describe(name, *sizes, rng.choice([F16, F32]))


def draw_sizes(rng):
    rows = rng.choice([32, 77, 128, 512, 1216, 2048, 4096, rng.randint(2, 5000)])
    usual = [64, 128, 512, 768, 1024, 4096, 11008, 30522]
    columns = rng.choice([*usual, rng.randint(2, 40), rng.randint(41, 3000)])
    return rng.choice([1, 2, 3, 8, 16]) if rows * columns < 2**23 else 1, rows, columns


def write_all(found, folder):
    folder.mkdir(exist_ok=True)
    for description in found:
        (folder / f"{description['op']}.info").write_text(json.dumps(description))
