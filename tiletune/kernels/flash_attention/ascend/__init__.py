"""Flash attention on Ascend: CATLASS's prefill kernel, with its blocks left open."""

from tiletune.kernels.flash_attention.ascend.space import PrefillSpace

SPACE = PrefillSpace
