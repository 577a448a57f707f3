"""Paged attention on the host CPU."""

from tiletune.kernels.paged_attention.cpu.space import AttentionSpace

SPACE = AttentionSpace
