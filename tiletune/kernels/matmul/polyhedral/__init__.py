"""The matmul that AKG's polyhedral compiler generates."""

from tiletune.kernels.matmul.polyhedral.space import PolyhedralSpace

SPACE = PolyhedralSpace
