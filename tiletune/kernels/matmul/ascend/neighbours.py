"""What the config of a nearby shape suggests for this one."""

from collections.abc import Iterator

from tiletune.kernels.limits import Config
from tiletune.kernels.matmul.ascend.problem import Problem


def variants(p: Problem, config: Config) -> Iterator[Config]:
    yield config
