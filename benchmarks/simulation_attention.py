"""The fast models of attention and the cache write against the simulation. All are predictions.

Each is simulated on a uniform sample, which gives the rank correlation, and on the model's
favourite for each value of its first parameter.
"""

import numpy as np
from published import chip, workload

from tiletune.kernels.configs import config_at
from tiletune.kernels.space import Space

SAMPLE = 60
ATTENTION = [  # sequences, heads, KV heads, context
    (6, 16, 4, 700),
    (8, 32, 8, 1024),
    (1, 32, 8, 2048),
    (4, 32, 32, 512),
    (16, 28, 4, 512),
    (32, 16, 1, 512),
    (3, 40, 8, 100),
    (24, 12, 12, 300),
]
MLA = [(1, 128, 8192), (5, 16, 4096), (30, 128, 1024)]  # sequences, heads, context
PREFILL = [(300, 300, 0), (1024, 1024, 0), (40, 4000, 0), (1500, 1500, 512)]  # new, all, window
CACHE_WRITES = [(64, 8), (300, 2), (512, 32), (1024, 8), (2048, 1)]  # tokens, heads


def ranks(values):
    _, which, ties = np.unique(values.round(6), return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - ties / 2)[which]


def favourites(space):
    (configs,) = space.model.contenders()
    best = {}
    for row in np.argsort(space.model.cost(configs), kind="stable"):
        config = config_at(configs, row)
        best.setdefault(config[space.parameters[0]], config)
    return list(best.values())


def compare(work):
    space = Space.of(work, chip())
    configs = space.configs()
    fast_us = space.model.cost(configs)
    sample = np.random.default_rng(0).permutation(len(fast_us))[:SAMPLE]
    slow_us = np.array([space.model.simulate(config_at(configs, row)).time_us for row in sample])
    liked_us = [space.model.simulate(config).time_us for config in favourites(space)]
    excess = liked_us[0] / min(*liked_us, *slow_us) - 1
    correlation = np.corrcoef(ranks(fast_us[sample]), ranks(slow_us))[0, 1]
    print(f"{excess:9.1%} {correlation:11.3f}  {work}", flush=True)


def main():
    print("over best correlation")
    for sequences, heads, kv_heads, context in ATTENTION:
        sizes = {"num_tokens": sequences, "num_heads": heads, "kv_heads": kv_heads}
        compare(workload("paged_attention", **sizes, context=context, head_size=128))
    for sequences, heads, context in MLA:
        compare(workload("mla_attention", num_tokens=sequences, num_heads=heads, context=context))
    for tokens, context, window in PREFILL:
        sizes = {"seq_len": tokens, "context": context, "window": window}
        compare(workload("flash_attention", **sizes, num_heads=16, kv_heads=4, head_size=128))
    for tokens, heads in CACHE_WRITES:
        compare(workload("reshape_and_cache", num_tokens=tokens, num_heads=heads, head_size=128))


if __name__ == "__main__":
    main()
