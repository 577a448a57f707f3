"""A program with one tuned kernel, which runs in the interpreter."""

import torch

from tests.triton import kernels
from tests.triton.kernels import Table, blocks, interpreted
from tiletune.triton import autotune

# Far from what the interpreter takes.
TIMES_MS = {8: 0.001, 16: 0.009, 32: 0.005, 64: 0.002, 128: 0.003, 256: 0.001, 512: 0.007}


class Program:
    """A decorated kernel, as a new process would have it."""

    def __init__(self, function=kernels.double, configs=None, decorator=autotune, **options):
        self.table = Table(options.pop("times_ms", TIMES_MS), options.pop("repeats", 1))
        options = {"key": ["n"], "do_bench": self.table} | options
        self.kernel = decorator(configs or blocks(16, 32, 64), **options)(interpreted(function))

    def __call__(self, n=100, out=None, x=None):
        x = torch.arange(1.0, n + 1) if x is None else x
        out = torch.zeros(n, dtype=x.dtype) if out is None else out
        self.kernel[self.table.grid(n)](x, out, n)
        return out

    @property
    def chosen(self):
        assert self.kernel.best_config.kwargs["BLOCK"] == self.table.launched[-1]
        return self.table.launched[-1]

    @property
    def timed(self):
        return set(self.table.timed)


def launched(*args, n=100, **options):
    program = Program(*args, **options)
    program(n)
    return program
