"""What `accelerate` did."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as a summary."""

    layers: Mapping[str, Any]
    """The name of each layer that now runs on a kernel -> its build."""
    skipped: Mapping[str, str]
    """The name of each layer that was left alone -> why."""
    tuned: int
    """Configs that this call measured and stored."""

    def __repr__(self) -> str:
        total = len(self.layers) + len(self.skipped)
        builds = {id(build): build for build in self.layers.values()}
        where = "".join({f" on {build.device}" for build in builds.values()})
        lines = [f"{len(self.layers)} of {total} linear layers run{where or ' on tiletune'}"]
        for key, count in Counter(map(id, self.layers.values())).items():
            work, steps = builds[key].workload, builds[key].steps
            types = " with ".join(dict.fromkeys([work["dtype"], work["weight_dtype"]]))
            tuned = sum(step.match == "exact" for step in steps)
            lines.append(
                f"  {count:4} x {work['k']} > {work['n']}, {types}{', bias' * work['bias']}: "
                f"{tuned} of {len(steps)} row counts tuned"
            )
        by_reason = defaultdict(list)
        for name, reason in self.skipped.items():
            by_reason[reason].append(name or "the model")
        for reason, (first, *others) in by_reason.items():
            more = f" and {len(others)} more" * bool(others)
            lines.append(f"Left alone: {first}{more}, as {reason}")
        return "\n".join(lines)
