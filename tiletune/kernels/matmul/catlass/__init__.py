"""The ping-pong, preload and split-K matmuls of the CATLASS template library."""

from tiletune.kernels.matmul.catlass.space import CatlassMatmul

SPACE = CatlassMatmul
