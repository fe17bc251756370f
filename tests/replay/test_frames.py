"""A `FrameBuffer` gives back what a plain list would."""

import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces
from one_program import compiled

from jaxrl_hier.core import Transition, index, merge_time
from jaxrl_hier.replay import FrameBuffer

ENVS = 2


def played(count, length, steps, *, slides=True):
    """Return a space, and transitions `[steps, ENVS]` in episodes of about that length."""
    rng, rows = np.random.default_rng(0), []

    def frames(count):
        return rng.integers(0, 256, (count, 16, 17, 2), np.uint8)

    def observed(stack):
        return {"view": stack if count > 1 else stack[0], "speed": np.float32(stack[-1, 0, :3, 0])}

    for env in range(ENVS):
        rows.append([])
        for t in range(steps):
            if t % (length + env) == 0:
                stack = frames(1).repeat(count, 0)
            after = np.concatenate([stack[1:], frames(1)]) if slides else frames(count)
            reward = np.float32(t * ENVS + env)
            rows[-1].append(Transition(observed(stack), reward, reward, observed(after), reward))
            stack = after
    rows = [jax.tree.map(lambda *x: np.stack(x), *row) for row in rows]
    view = spaces.Box(0, 255, rows[0].obs["view"].shape[1:], np.uint8)
    space = spaces.Dict(view=view, speed=spaces.Box(0, 255, (3,)))
    return space, jax.tree.map(lambda *x: np.stack(x, 1), *rows)


def filled(space, steps, capacity):
    buffer = FrameBuffer.init(index(steps, (0, 0)), space, num_envs=ENVS, capacity=capacity)
    add = jax.jit(FrameBuffer.add)
    for start in range(0, len(steps.reward), 10):
        buffer = add(buffer, index(steps, slice(start, start + 10)))
    return buffer


@pytest.mark.parametrize(
    ("count", "length", "slides", "is_full"),
    [(1, 30, True, True), (3, 30, True, True), (3, 1, True, False), (3, 30, False, False)],
)
def test_it_holds_the_newest_transitions_unchanged(count, length, slides, is_full):
    space, steps = played(count, length, 170, slides=slides)
    buffer, everything = filled(space, steps, 101), merge_time(steps)
    size = int(buffer.size)
    assert size == 101 if is_full else 30 < size < 101
    chex.assert_trees_all_equal(buffer.contents(), index(everything, slice(-size, None)))

    drawn = compiled(FrameBuffer.sample)(buffer, jax.random.key(0), 2000)
    numbers = np.int32(drawn.reward)
    assert set(numbers) == set(range(340 - size, 340))
    chex.assert_trees_all_equal(drawn, index(everything, numbers))


def test_each_step_adds_one_frame_and_each_episode_its_first_stack():
    buffer = filled(*played(3, 9, 20), 100)
    episodes = 3 + 2
    assert buffer.frames["view"].size == 20 * ENVS + 3 * episodes and buffer.size == 20 * ENVS
