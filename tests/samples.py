"""Small inputs of our own, shared by the tests."""

import json


def tensor(name, shape=(4, 32), dtype="float16", layout="DefaultFormat"):
    return {"tensor_name": name, "shape": list(shape), "data_type": dtype, "format": layout}


def op(name, inputs, output, **attrs):
    return {
        "name": name,
        "input_desc": [[one] for one in inputs],
        "output_desc": [output],
        "attr": [{"name": name, "value": value} for name, value in attrs.items()] or None,
    }


def description(inputs, *ops, **more):
    return {
        "op": "Fused_sample",
        "process": "aicore",
        "input_desc": [[one] for one in inputs],
        "op_desc": list(ops),
        "output_desc": ops[-1]["output_desc"],
    } | more


def bias_add(rows=64, columns=1024, **more):
    x, b = tensor("x", (rows, columns)), tensor("b", (columns,))
    return description([x, b], op("Add", [x, b], tensor("y", (rows, columns))), **more)


def row_sum(size, axis):
    x = tensor("x", (size, size), "float32")
    total = op("ReduceSum", [x], tensor("y", (size,), "float32"), axis=[axis], keep_dims=False)
    return description([x], total)


def library_matmul(m=1024, k=512, n=4096, **more):
    a, b = tensor("a", (m, k)), tensor("b", (k, n))
    product = op("MatMul", [a, b], tensor("c", (m, n)), transpose_a=False, transpose_b=False)
    fields = {"enable_cce_lib": True, "target_info": {"arch": "Ascend910B2"}} | more
    return description([a, b], product, **fields)


def akg_file(key, dim, **attrs):
    compute, shape, dtype = key
    return {compute: {shape: {dtype: {"metadata": {"attrs": {"dim": dim, **attrs}}}}}}


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value), encoding="utf-8")
    return path


MATMUL = ("matmul", "m=1024", "k=512", "n=4096")
MATMUL_KEY = ("2.MatMul12_0_0.2", "1024_512.512_4096.1024_4096", "float16--")
LIBRARY_DIM = "0 0 64 64 0 1 128 128 0 2 96 96 0 3 3 3 0 4 1 1"
LIBRARY_CONFIG = {"m0": 64, "k0": 128, "n0": 96, "swizzlCount": 3, "swizzlDirect": 1}
BIAS_ADD_KEY = ("2.Add12.2", "64_1024.1024.64_1024", "float16--")

TINY_MODEL = {
    "hidden_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 704,
    "vocab_size": 1000,
    "hidden_act": "silu",
    "torch_dtype": "bfloat16",
}

OWN_KERNEL = """
name = "toy"

[fields]
n = { type = "size" }

[parameters]
tile = { values = [1, 2, 4, 8, 16, 32, 64], default = 1 }

[constraints]
fits = "tile <= n"
"""
