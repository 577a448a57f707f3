"""The ping-pong matmul kernel of Ascend's libraries."""

from tiletune.kernels.matmul.ascend.space import PingPongSpace

SPACE = PingPongSpace
