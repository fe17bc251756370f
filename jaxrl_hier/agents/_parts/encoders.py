"""How a state's vector and images become the features that an off-policy agent's networks read."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np

from jaxrl_hier.agents._parts.checks import require_entries
from jaxrl_hier.agents._parts.networks import Shapes, example_parts
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs, NormStats
from jaxrl_hier.agents._parts.replay import ReplayState, Window
from jaxrl_hier.core import Metrics, PyTree, Transition, key_for
from jaxrl_hier.core._observations import image_names
from jaxrl_hier.hierarchy import zero_entries
from jaxrl_hier.world_model import augment, draw_offsets


class Seen(NamedTuple):
    """An observation, and any code of it that an encoder has stored."""

    obs: PyTree
    code: PyTree = None


class Encoder:
    """Maps a state whose parts have these `shapes` to `size` features.

    Whoever reads the features trains the `module`, whose output has that size. With no module, the
    features are the vector itself. An encoder that learns by a loss of its own, as keypoints do,
    has a state, and overrides the methods from `init` on.
    """

    def __init__(
        self,
        shapes: Shapes,
        module: nn.Module | None = None,
        size: int | None = None,
        masked_dims: Sequence[int] = (),
    ) -> None:
        (vector_size,) = shapes.get("vector", (0,))
        require_entries("masked_dims", masked_dims, vector_size)
        self.module, self.size = module, size or vector_size
        self.example, self._masked_dims = example_parts(shapes), masked_dims

    def masked(self, inputs: NetworkInputs) -> NetworkInputs:
        return inputs._replace(state=zero_entries(inputs.state, self._masked_dims))

    def init(self, key: jax.Array, replay: ReplayState) -> PyTree:
        """Return the encoder's own state."""
        return None

    def params(self, state: PyTree) -> PyTree:
        """Return the part of that state which `read` needs."""
        return None

    def record(self, state: PyTree, replay: ReplayState, stats: NormStats, count: int) -> PyTree:
        """Take note of the replay's newest `count` transitions."""
        return state

    def update(
        self, state: PyTree, replay: ReplayState, stats: NormStats, key: jax.Array
    ) -> tuple[PyTree, Metrics]:
        """Take one rollout's gradient steps on the encoder's own loss."""
        return state, {}

    def reads_pixels(self, *, with_data: bool) -> bool:
        """Tell whether batches hold images, and not their stored codes."""
        return bool(self.example.keys() - {"vector"})

    def look_up(self, state: PyTree, replay: ReplayState, window: Window) -> Transition:
        """Return a window's transitions between `Seen`s."""
        return window.steps.map_obs(Seen)

    def read(
        self, params: PyTree, stats: NormStats, seen: Seen, inputs: NetworkInputs
    ) -> NetworkInputs:
        """Turn the normalised `inputs` of what was seen into those of the module."""
        return inputs

    def pictures(self, params: PyTree, stats: NormStats, obs: PyTree) -> dict[str, np.ndarray]:
        """Draw what the encoder makes of an episode's observations `[T]`."""
        return {}


def shifted(steps: Transition, key: jax.Array, pad: int, *, together: bool = False) -> Transition:
    """Move the images of transitions between `NetworkInputs` by up to `pad` pixels, as DrQ does.

    Each stack has its own offset, unless the steps of a window `[n, B]` move `together`.
    """
    if not pad:
        return steps

    def moved(inputs: NetworkInputs, key: jax.Array) -> NetworkInputs:
        offsets = draw_offsets(key, steps.reward.shape, pad=pad, per_frame=not together)
        move = functools.partial(augment, offsets=offsets, kind="edge", pad=pad)
        planes = inputs.images or {}
        return inputs._replace(images=planes | {x: move(planes[x]) for x in image_names(planes)})

    first = key_for(key, "shift")
    second = first if together else key_for(key, "next shift")
    return steps._replace(obs=moved(steps.obs, first), next_obs=moved(steps.next_obs, second))
