"""How the kernel cuts a workload into tasks and chunks (ATB, mixkernels/pagedattention).

A task is one sequence and `headSplit` consecutive query heads. Tasks are numbered by sequence,
then head group, and dealt round-robin to the cube cores.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tiletune.dtypes import BYTES
from tiletune.kernels.base import Workload
from tiletune.kernels.rounding import ceil_div

MAX_HEAD_SPLIT = 32  # the kernel's buffers are laid out statically
PAGE_ELEMENTS = 16384


class Problem(NamedTuple):
    sequences: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    page: int
    dtype: str
    mask: bool

    @classmethod
    def of(cls, work: Workload) -> "Problem":
        f: Any = work.fields
        sizes = f["num_tokens"], f["num_heads"], f["kv_heads"], f["head_size"], f["context"]
        return cls(*sizes, f["block_size"], f["dtype"], f["mask"])

    @property
    def group(self) -> int:
        """Query heads per KV head."""
        return self.heads // self.kv_heads

    @property
    def head_bytes(self) -> int:
        return self.head_size * BYTES[self.dtype]

    @property
    def cache_bytes(self) -> int:
        """All keys and values that are read."""
        return 2 * self.sequences * self.context * self.kv_heads * self.head_bytes

    @property
    def chunk(self) -> int:
        """Tokens of context handled in one step."""
        if self.page in (64, 128) and self.head_size <= 128 and self.context >= 256:
            return 256
        if self.page >= 128 and self.head_size == 256:
            return 128
        if self.page <= 64 and 2 * self.page * self.head_size <= PAGE_ELEMENTS:
            return 2 * self.page
        return self.page

    @property
    def heads_per_load(self) -> int:
        return 2 if self.group == 1 and self.head_size % 16 == 0 and self.head_size <= 128 else 1

    def heads_per_multiply(self, split: int) -> int:
        """Query heads share a multiply only if every task's heads line up with the KV heads."""
        if split % self.group == 0:
            return self.group
        if split < self.group and (self.kv_heads == 1 or self.group % split == 0):
            return split
        return 1

    def kv_heads_touched(self, first_head: Any, heads: Any) -> Any:
        return (first_head + heads - 1) // self.group - first_head // self.group + 1

    def task_count(self, split: int) -> int:
        return self.sequences * int(ceil_div(self.heads, split))

    def tasks_of(self, core: int, cores: int, split: int) -> Iterator[tuple[int, range]]:
        """The sequence and the query heads of each task of a core, in order."""
        groups = ceil_div(self.heads, split)
        for task in range(core, self.sequences * groups, cores):
            sequence, group = divmod(task, groups)
            yield sequence, range(group * split, min((group + 1) * split, self.heads))
