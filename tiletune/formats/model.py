"""The workloads of one rank of a transformer, from its Hugging Face `config.json`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tiletune import dtypes, kernels
from tiletune.errors import InputError, shown, warn
from tiletune.files import blamed_on
from tiletune.formats.model_config import Model, read_model
from tiletune.formats.request import FileOptions, Request, Use
from tiletune.kernels.rounding import ceil_div

DEFAULT_TOKENS = (1, 16, 256, 4096)
DEFAULT_CONTEXT = 4096


def model_requests(raw: Mapping[str, Any], source: str, options: FileOptions) -> list[Request]:
    model = read_model(raw)
    if options.dtype is None:
        dtype = _model_dtype(model, source, options.float_dtypes())
    else:
        with blamed_on("--dtype"):
            dtype = dtypes.canonical(options.dtype, ("float16", "bfloat16", "float32", "int8"))
    context = options.context or min(DEFAULT_CONTEXT, model.max_context or DEFAULT_CONTEXT)
    return [
        request._replace(source=source)
        for tokens in dict.fromkeys(options.tokens or DEFAULT_TOKENS)
        for request in _Step(model, tokens, options.tp or 1, context, dtype).requests()
    ]


def _model_dtype(model: Model, source: str, supported: Sequence[str]) -> str:
    stated = dtypes.SHORT_NAMES.get(model.dtype or "", model.dtype)
    dtype = stated if stated is not None and stated in supported else supported[0]
    if dtype != stated or model.quantised:
        unsupported = model.quantised or model.dtype
        cause = f"has {shown(unsupported)} weights, which are not supported here"
        warn(f"{source} {cause if unsupported else 'names no dtype'}; using {dtype} (see --dtype)")
    return dtype


class _Step:
    """One forward pass over `tokens` tokens on one of `tp` ranks."""

    def __init__(self, model: Model, tokens: int, tp: int, context: int, dtype: str) -> None:
        self.model, self.tokens, self.tp, self.context = model, tokens, tp, context
        self.weights = dtype
        # int8 applies to the linear layers; the rest of such a model runs in 16 bits.
        self.dtype = "float16" if dtype == "int8" else dtype

    def requests(self) -> Iterator[Request]:
        model = self.model
        yield self._norm()
        if model.attention_layers:
            yield from self._latent_attention() if model.latent else self._attention()
        if others := model.layers - model.attention_layers:
            yield self._skipped("linear attention", others, "a recurrent layer fits no kernel")
        yield self._elementwise("residual", 2 * model.layers, "x+y", self.tokens, model.width, "xy")
        dense_layers = model.layers - (model.experts.layers if model.experts else 0)
        if dense_layers and not model.mlp_width:
            raise InputError("intermediate_size is missing or 0; it must be a size of 1 or more")
        if dense_layers:
            width = self._share(model.mlp_width, "MLP width")
            yield from self._mlp("mlp", dense_layers, self.tokens, width)
        yield from self._experts()
        if model.vocabulary:
            yield self._linear("head", 1, model.width, self._share(model.vocabulary, "vocabulary"))
        else:
            yield self._skipped("head", 1, "the config has no vocab_size")

    def _attention(self) -> Iterator[Request]:
        model, layers = self.model, self.model.attention_layers
        heads = self._share(model.heads, "attention heads")
        # With fewer KV heads than ranks, each rank keeps a copy of one.
        copied = model.kv_heads < self.tp and self.tp % model.kv_heads == 0
        kv_heads = 1 if copied else self._share(model.kv_heads, "KV heads")
        yield self._linear("qkv", layers, model.width, (heads + 2 * kv_heads) * model.head_size)
        if model.encoder:
            yield self._skipped("attention", layers, "an encoder's attention has no KV cache")
        else:
            yield from self._cached_attention(heads, kv_heads)
        yield self._linear("output", layers, heads * model.head_size, model.width)

    def _cached_attention(self, heads: int, kv_heads: int) -> Iterator[Request]:
        model, layers = self.model, self.model.attention_layers
        shape = {"num_tokens": self.tokens, "head_size": model.head_size, "dtype": self.dtype}
        yield self._request("cache write", layers, "reshape_and_cache", num_heads=kv_heads, **shape)
        window = min(self.context, model.window or self.context)
        windowed = min(model.window_layers, layers) if window < self.context else 0
        for layer, count, context in (
            ("attention", layers - windowed, self.context),
            ("windowed attention", windowed, window),
        ):
            if count:
                sizes = {"num_heads": heads, "kv_heads": kv_heads, "context": context, **shape}
                yield self._request(layer, count, "paged_attention", **sizes)

    def _latent_attention(self) -> Iterator[Request]:
        model, layers, latent = self.model, self.model.attention_layers, self.model.latent
        assert latent is not None
        heads = self._share(model.heads, "attention heads")
        if latent.q_rank:
            yield self._linear("q down", layers, model.width, latent.q_rank)
        q_width = heads * (latent.nope_size + latent.rope_size)
        yield self._linear("q up", layers, latent.q_rank or model.width, q_width)
        yield self._linear("kv down", layers, model.width, latent.kv_rank + latent.rope_size)
        yield self._linear(
            "kv up", layers, latent.kv_rank, heads * (latent.nope_size + latent.v_size)
        )
        for layer in ("latent cache write", "latent attention"):
            yield self._skipped(layer, layers, "latent attention (MLA) fits no kernel")
        yield self._linear("output", layers, heads * latent.v_size, model.width)

    def _experts(self) -> Iterator[Request]:
        experts = self.model.experts
        if experts is None or not experts.layers:
            return
        yield self._linear("router", experts.layers, self.model.width, experts.total)
        routed = self.tokens * experts.per_token
        active = min(experts.total, routed)
        width = self._share(experts.width, "expert width")
        yield from self._mlp(
            "expert", experts.layers * active, ceil_div(routed, experts.total), width
        )
        if experts.shared_width:
            width = self._share(experts.shared_width, "shared expert width")
            yield from self._mlp("shared expert", experts.layers, self.tokens, width)

    def _mlp(self, name: str, count: int, rows: int, width: int) -> Iterator[Request]:
        model = self.model
        if model.gated:
            yield self._linear(f"{name} gate+up", count, model.width, 2 * width, rows)
        else:
            yield self._linear(f"{name} up", count, model.width, width, rows)
        expr, inputs = ("{}(x)*y", "xy") if model.gated else ("{}(x)", "x")
        yield self._elementwise(
            f"{name} activation", count, expr.format(model.activation), rows, width, inputs
        )
        yield self._linear(f"{name} down", count, width, model.width, rows)

    def _norm(self) -> Request:
        model = self.model
        expr, rows = ("rms_norm(x)*w", "w") if model.rms_norm else ("layer_norm(x)*w+b", "wb")
        shapes = {"x": (self.tokens, model.width), **dict.fromkeys(rows, model.width)}
        count = 2 * model.layers + 1
        return self._request("norm", count, "elementwise", expr=expr, dtype=self.dtype, **shapes)

    def _linear(self, layer: str, count: int, k: int, n: int, rows: int | None = None) -> Request:
        sizes = {"m": rows or self.tokens, "k": k, "n": n, "trans_b": True}
        return self._request(
            layer, count, "matmul", dtype=self.weights, out_dtype=self.dtype, **sizes
        )

    def _elementwise(
        self, layer: str, count: int, expr: str, rows: int, width: int, inputs: str
    ) -> Request:
        shapes = dict.fromkeys(inputs, (rows, width))
        return self._request(layer, count, "elementwise", expr=expr, dtype=self.dtype, **shapes)

    def _request(self, layer: str, count: int, kernel: str, **values: object) -> Request:
        use = Use(layer, self.tokens, count)
        with blamed_on(f"{layer} at {self.tokens} tokens"):
            return Request.typed(kernels.built_in(kernel).workload(values))._replace(use=use)

    def _skipped(self, layer: str, count: int, reason: str) -> Request:
        return Request(None, skipped=reason, use=Use(layer, self.tokens, count))

    def _share(self, total: int, what: str) -> int:
        if total % self.tp:
            fitting = ", ".join(str(ranks) for ranks in range(1, 65) if total % ranks == 0)
            raise InputError(
                f"--tp {self.tp} does not divide the {what}, {total}. These do: {fitting}"
            )
        return total // self.tp
