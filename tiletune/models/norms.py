"""Norms, in the form that a family computes them."""

from tiletune.models.blocks import Pointwise
from tiletune.models.config import Config

_EXPRESSIONS = {
    "rms": "rms_norm(x)*w",
    "layer": "layer_norm(x)*w+b",
    "layer without bias": "layer_norm(x)*w",
    "rms without weights": "rms_norm(x)",
    "layer without weights": "layer_norm(x)",
}


def norm(config: Config, name: str, width: int, rows: int = 1) -> Pointwise:
    return Pointwise(name, _EXPRESSIONS[norm_kind(config)], width, rows)


def norm_kind(config: Config) -> str:
    if stated := config.family.get("norm"):
        return str(stated)
    if config.get("rms_norm"):
        return "rms"
    activation = str(config.get("activation")).lower()
    if ("silu" in activation or "swi" in activation) and not config.get("layer_norm"):
        return config.guess("RMS norms", "rms")
    return config.guess("layer norms", "layer")
