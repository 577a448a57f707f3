"""A config as users type it."""

import re

from tiletune.errors import unknown
from tiletune.files import blamed_on
from tiletune.kernels.configs import Config
from tiletune.kernels.fields import integer
from tiletune.kernels.own.scalars import one_of
from tiletune.kernels.space import Space


def parse_config(space: Space, text: str) -> Config:
    """`m0=128,k0=256`. The space fills in what is left out. It may be illegal."""
    by_lower = {name.lower(): name for name in space.parameters}
    config = {}
    for pair in filter(None, re.split(r"[,\s]+", re.sub(r"\s*=\s*", "=", text))):
        typed, _, value = pair.partition("=")
        if (name := by_lower.get(typed.lower())) is None:
            raise unknown("parameter", typed, space.parameters)
        with blamed_on(f"parameter {typed}"):
            listed = space.values.get(name)
            config[name] = one_of(tuple(listed), value) if listed else integer(value)
    return space.filled(config)
