"""Greedy episodes as an animation."""

from pathlib import Path
from typing import Any

import gymnasium
from PIL import Image

from jaxrl_hier.envs._checks import as_frame
from jaxrl_hier.run._engine.policy import Policy
from jaxrl_hier.run._storage.files import replacing

_MOST_FRAMES = 128
_FRAME_MILLISECONDS = 50


def film(env: gymnasium.Env, policy: Policy, path: Path, *, seed: int = 0) -> None:
    """Write an animation of one episode for each target, from its first state to its last."""
    targets = getattr(env.unwrapped, "evaluation_targets", None) or {"": {}}
    episodes = [_frames(env, policy, dict(options), seed) for options in targets.values()]
    first, *rest = (frame for episode in episodes for frame in episode)
    options: dict[str, Any] = {"append_images": rest, "duration": _FRAME_MILLISECONDS, "loop": 0}
    with replacing(path) as stream:
        first.save(stream, path.suffix[1:], save_all=True, **options)


def _frames(
    env: gymnasium.Env, policy: Policy, options: dict[str, Any], seed: int
) -> list[Image.Image]:
    """Run one episode. Whenever it has too many frames, every second one is dropped."""
    obs, _ = env.reset(seed=seed, options=options or None)
    policy.reset()
    frames: list[Image.Image] = []
    reward: Any = 0.0
    time, stride, done = 0, 1, False
    while not done:
        action = policy(policy._read_obs(obs), reward)  # An extra axis here is no batch.
        if time % stride == 0:
            if annotate := getattr(env.unwrapped, "annotate", None):
                annotate(policy.extras)
            frames.append(Image.fromarray(as_frame(env.render())))
            if len(frames) > _MOST_FRAMES:
                frames, stride = frames[::2], 2 * stride
        obs, reward, terminated, truncated, info = env.step(action)
        policy._add_info(info)
        time, done = time + 1, terminated or truncated
    return [*frames, Image.fromarray(as_frame(env.render()))]
