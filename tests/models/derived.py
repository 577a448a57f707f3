"""A small model, and short ways to look at what is derived from it."""

import warnings
from pathlib import Path

from tests.samples import TINY_MODEL
from tiletune import devices
from tiletune.models.serving import Serving
from tiletune.models.workloads import model_layers

LLAMA = TINY_MODEL | {"model_type": "llama"}
EXPERTS = {"num_experts": 16, "num_experts_per_tok": 3, "moe_intermediate_size": 96}
LATENT = {"q_lora_rank": 96, "kv_lora_rank": 128, "qk_nope_head_dim": 48}
LATENT |= {"qk_rope_head_dim": 16, "v_head_dim": 32}


class Layers(dict):
    """One step's layers by name, and the warnings about them."""

    warned = ""

    def linear(self, name):
        """m, k, n, and how often it runs."""
        return *(self[name].workload[size] for size in "mkn"), self[name].per_step

    def fields(self, name, *fields):
        return [self[name].workload[field] for field in fields]

    def counts(self, *names):
        return [self[name].per_step if name in self else 0 for name in names]

    def multiply_adds(self):
        products = [one for one in self.values() if one.workload and "k" in one.workload.fields]
        return sum(
            one.per_step * one.workload.fields.get("batch", 1) * m * k * n
            for one in products
            for m, k, n, _ in [self.linear(one.name)]
        )


def layers(config, device="ascend910b2", pairs=None, folder=Path(__file__).parent, **options):
    serving = Serving(**({} if "prefill" in options else {"tokens": [16]}) | options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = model_layers(
            config, folder / "config.json", serving, devices.find(device), pairs or {}
        )
    by_name = Layers({layer.name: layer for layer in found})
    assert len(by_name) == len(found)
    by_name.warned = " ".join(str(warning.message) for warning in caught)
    return by_name
