"""How MuJoCo environments draw: their quality, and their OpenGL contexts.

Each of Gymnasium's has a context, but draws into whichever one is current.
"""

from typing import Any

import gymnasium
import numpy as np


class OwnContext(gymnasium.Wrapper):
    """Makes an environment's context current before each call, since any of them may render."""

    def __init__(self, env: gymnasium.Env, renderer: Any) -> None:
        super().__init__(env)
        self._renderer, self._was_black = renderer, False

    def reset(self, **kwargs: Any) -> Any:
        self._make_current()
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        self._make_current()
        return self.env.step(action)

    def render(self) -> Any:
        self._make_current()
        frame: Any = self.env.render()
        is_black = isinstance(frame, np.ndarray) and not frame.any()
        if is_black and not self._was_black and self._renderer.viewer is not None:
            self._renew_buffers()
            frame = self.env.render()
        self._was_black = is_black and not np.any(frame)
        return frame

    def close(self) -> None:
        if self._renderer.viewer is not None:
            self._make_current()
            self._renderer.viewer.con.free()  # the garbage collector would free another's buffers
            self._renderer.viewer = None
        super().close()

    def _renew_buffers(self) -> None:
        """Repair a context that was current when another environment was garbage-collected."""
        import mujoco

        viewer = self._renderer.viewer
        viewer.con.free()
        viewer.con = mujoco.MjrContext(viewer.model, mujoco.mjtFontScale.mjFONTSCALE_150)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, viewer.con)

    def _make_current(self) -> None:
        if self._renderer.viewer is not None:
            self._renderer.viewer.make_context_current()


def with_own_context(env: gymnasium.Env) -> gymnasium.Env:
    """Wrap an environment that has a MuJoCo renderer, or holds another environment that has."""
    for owner in (env.unwrapped, *vars(env.unwrapped).values()):
        if isinstance(owner, gymnasium.Env) and getattr(owner, "mujoco_renderer", None):
            return OwnContext(env, owner.mujoco_renderer)  # type: ignore[attr-defined]
    return env


def simplify_rendering(env: Any, *, multisampled: bool = False) -> None:
    """Turn off the shadows, reflections and, by default, multisampling of a MuJoCo model.

    The model must not have been drawn yet.
    """
    owner = env.physics if type(env).__name__ == "DmControlCompatibilityV0" else env
    model = getattr(owner, "model", None)
    if model is not None and hasattr(model, "light_castshadow"):
        model.light_castshadow[:], model.mat_reflectance[:] = 0, 0
        model.vis.quality.shadowsize = 0
        if not multisampled:
            model.vis.quality.offsamples = 0
