"""A model's `config.json` as requests, one for each layer of each step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiletune import typed
from tiletune.files import blamed_on, read_json
from tiletune.formats.request import FileOptions, Request, Use
from tiletune.models.experts import expert_layers
from tiletune.models.workloads import Layer, model_layers


def model_requests(
    raw: Mapping[str, Any], path: Path, pairs: Mapping[str, str], options: FileOptions
) -> list[Request]:
    layers = model_layers(raw, path, options.serving, options.device(), pairs)
    return [_request(layer)._replace(source=str(path)) for layer in layers]


def expert_requests(path: Path, pairs: Mapping[str, str], options: FileOptions) -> list[Request]:
    """`fused_moe` before a model's config, or before its folder."""
    path = path / "config.json" if path.is_dir() else path
    raw = read_json(path, finite=False)
    with blamed_on(path):
        layers = expert_layers(typed.read("it", dict[str, Any], raw), path, options.serving, pairs)
    return [_request(layer)._replace(source=str(path)) for layer in layers]


def _request(layer: Layer) -> Request:
    use = Use(layer.name, layer.step.tokens, layer.per_step, layer.model, layer.step.phase)
    if layer.workload is None:
        return Request(None, skipped=layer.skipped, use=use)
    return Request.typed(layer.workload)._replace(use=use, table=layer.table)
