"""Replay buffers as PyTrees. Donate them to `jit`, and an insert costs the same at any capacity."""

from jaxrl_hier.replay._ring import Ring
from jaxrl_hier.replay._segments import Segment, SegmentRing
from jaxrl_hier.replay._sequences import Chunk, SequenceRing

__all__ = ["Chunk", "Ring", "Segment", "SegmentRing", "SequenceRing"]
