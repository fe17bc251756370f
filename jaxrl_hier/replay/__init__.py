"""Replay buffers as PyTrees. Donate them to `jit`, and an insert costs the same at any capacity."""

from jaxrl_hier.replay._ring import Ring
from jaxrl_hier.replay._segments import Segment, SegmentRing

__all__ = ["Ring", "Segment", "SegmentRing"]
