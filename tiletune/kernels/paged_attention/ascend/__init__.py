"""Paged attention on Ascend: ATB's decode kernel, with one parameter."""

from tiletune.kernels.paged_attention.ascend.space import AttentionSpace

SPACE = AttentionSpace
