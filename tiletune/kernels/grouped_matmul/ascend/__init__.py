"""CATLASS's grouped matmul, cut along M, and the stock GroupedMatmul beside it."""

from tiletune.kernels.grouped_matmul.ascend.space import GroupedSpace

SPACE = GroupedSpace
