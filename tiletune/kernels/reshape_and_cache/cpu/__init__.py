"""The cache write on the host CPU."""

from tiletune.kernels.reshape_and_cache.cpu.space import CacheWriteSpace

SPACE = CacheWriteSpace
