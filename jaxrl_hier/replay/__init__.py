"""Replay buffers as PyTrees. Donate them to `jit`, and an insert costs the same at any capacity."""

from jaxrl_hier.core import Segment
from jaxrl_hier.replay._buffer import ReplayBuffer
from jaxrl_hier.replay._episodes import EpisodeIndex
from jaxrl_hier.replay._frames import FrameBuffer
from jaxrl_hier.replay._mixing import sample_mixed
from jaxrl_hier.replay._priorities import sample_by_priority
from jaxrl_hier.replay._segments import SegmentBuffer
from jaxrl_hier.replay._sequences import Chunk, SequenceBuffer

__all__ = [
    "Chunk",
    "EpisodeIndex",
    "FrameBuffer",
    "ReplayBuffer",
    "Segment",
    "SegmentBuffer",
    "SequenceBuffer",
    "sample_by_priority",
    "sample_mixed",
]
