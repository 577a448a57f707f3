"""The cache write on Ascend: ATB's ReshapeAndCache, with AKG's two parameters."""

from tiletune.kernels.reshape_and_cache.ascend.space import CacheWriteSpace

SPACE = CacheWriteSpace
