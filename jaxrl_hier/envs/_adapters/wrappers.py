"""Gymnasium wrappers: checking results, holding an action, and seeing pixels and masks."""

import copy
import inspect
import math
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from PIL import Image

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core._images import frames_shape, is_image, nest_spaces, resized_space
from jaxrl_hier.core._protocol import ACTION_MASK, HELD_STEPS
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.envs._adapters.rendering import with_own_context
from jaxrl_hier.envs._adapters.to_gymnasium import ToGymnasium
from jaxrl_hier.envs._checks import (
    LARGEST_FLOAT32,
    REWARD,
    TERMINATED,
    TRUNCATED,
    InfoReader,
    array_field,
    as_flag,
    as_frame,
    as_number,
)
from jaxrl_hier.envs._goal_info import read_entries
from jaxrl_hier.envs._interface import JaxEnv
from jaxrl_hier.envs._masks import MaskReader, space_with_mask, with_mask

_PLAIN_NUMBERS, _BOOLS = {float, int, np.float32, np.float64}, {bool, np.bool_}
_LOWEST_FLOAT32 = -LARGEST_FLOAT32
_NO_SUCCESS = {"success": math.nan}
OLD_API = (
    "It seems to follow the old Gym API. Gymnasium's is reset(*, seed=None, options=None) -> "
    "(obs, info) and step(action) -> (obs, reward, terminated, truncated, info). Update the "
    "environment, or wrap it in shimmy.GymV21CompatibilityV0."
)


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """Return the wrappers from the outermost in, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


class Checked(gymnasium.Wrapper):
    """Refuses what breaks Gymnasium's API, apart from observations, which their reader checks.

    A step gives a number as its reward, two bools, and an info of `success`, the signals and the
    `goal_info` alone. If its `masks` find an action mask, every info also holds that, flat.
    """

    def __init__(
        self, env: gymnasium.Env, signals: tuple[str, ...] = (), goal_info: tuple[str, ...] = ()
    ) -> None:
        super().__init__(env)
        self._read_info, self._goal_info = InfoReader(signals), goal_info
        self._has_signals = bool(signals or goal_info)
        self.after_reset: Callable[[], None] = lambda: None
        self.masks: MaskReader | None = None
        methods = (getattr(layer, "action_masks", None) for layer in layers(env))
        self.mask_method: Callable[[], Any] | None = next(filter(callable, methods), None)
        self._is_masked = False
        for layer in layers(env):
            try:
                inspect.signature(layer.reset).bind(seed=0, options=None)
            except TypeError:
                raise UsageError(
                    f"{type(layer).__name__}.reset does not take the keywords seed and options. "
                    + OLD_API
                ) from None

    def read_masks(self, masks: MaskReader) -> None:
        self.masks, self._is_masked = masks, bool(masks.source)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, info = self.reset_with_info(seed=seed, options=options)
        return obs, self._mask_entry(obs, info if isinstance(info, Mapping) else {})

    def reset_with_info(self, *, seed: int | None, options: dict[str, Any] | None = None) -> Any:
        """Reset, and return the environment's whole info."""
        try:
            result: Any = self.env.reset(seed=seed, options=options)
        except (TypeError, ValueError) as error:
            _explain_failed_unpacking(error, "reset")
            raise
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and isinstance(result[1], Mapping | list | tuple | None)):
            raise UsageError(f"The environment's reset did not return (obs, info). {OLD_API}")
        self.after_reset()
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            obs, reward, terminated, truncated, info = self.env.step(action)
        except (TypeError, ValueError) as error:
            _explain_failed_unpacking(error, "step")
            raise
        if (  # most steps need no conversion, and are spared the calls below
            (terminated is False or type(terminated) in _BOOLS)
            and (truncated is False or type(truncated) in _BOOLS)
            and type(reward) in _PLAIN_NUMBERS
            and _LOWEST_FLOAT32 <= reward <= LARGEST_FLOAT32  # type: ignore[operator]
            and type(info) is dict
            and not self._has_signals
            and not self._is_masked
            and not (info and ("is_success" in info or "success" in info or ACTION_MASK in info))
        ):
            return obs, reward, terminated, truncated, _NO_SUCCESS
        reward = as_number(REWARD, reward)
        terminated, truncated = as_flag(TERMINATED, terminated), as_flag(TRUNCATED, truncated)
        entries = read_entries(info, self._goal_info) | self._read_info(info)
        entries |= self._mask_entry(obs, info, terminated=terminated, truncated=truncated)
        return obs, reward, terminated, truncated, entries

    def random_action(self, obs: Any, info: Any) -> Any:
        """Draw from the action space an action that is legal where these were last given."""
        if self.masks and (entry := self._mask_entry(obs, info)):
            return self.masks.field.sample(self.action_space, entry[ACTION_MASK])
        return self.action_space.sample()

    def _mask_entry(self, obs: Any, info: Any, **ends: bool) -> dict[str, Any]:
        mask = self.masks(obs, info, self.mask_method, **ends) if self.masks else None
        return {} if mask is None else {ACTION_MASK: mask}


def checked_layer(env: gymnasium.Env) -> Checked:
    return next(layer for layer in layers(env) if isinstance(layer, Checked))


class Masked(gymnasium.Wrapper):
    """Adds to each observation the flat action mask that a `Checked` inside has put in the info."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = space_with_mask(env.observation_space, env.action_space)

    def reset(self, **kwargs: Any) -> Any:
        obs, info = self.env.reset(**kwargs)
        return with_mask(obs, info[ACTION_MASK]), info

    def step(self, action: Any) -> Any:
        obs, *rest, info = self.env.step(action)
        return with_mask(obs, info[ACTION_MASK]), *rest, info


def _explain_failed_unpacking(error: Exception, method: str) -> None:
    """Name the old API, if the error is that a wrapper's `method` could not unpack a result."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_wrapper = isinstance(frame.f_locals.get("self"), gymnasium.Wrapper)
    if in_wrapper and frame.f_code.co_name == method and "unpack" in str(error):
        raise UsageError(
            f"The environment's {method} returned the wrong number of values: {error}. {OLD_API}"
        ) from error


class Borrowed(gymnasium.Wrapper):
    """An environment that its owner closes."""

    def close(self) -> None:
        return None


class ActionRepeat(gymnasium.Wrapper):
    """Holds each action for `repeat` steps of a `Checked` environment, or to the episode's end.

    It sums the rewards and the signals. All else in the info is that of the last step.
    """

    def __init__(self, env: gymnasium.Env, repeat: int, signals: tuple[str, ...] = ()) -> None:
        super().__init__(env)
        self._repeat, self._signals = repeat, set(signals) - {"success"}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        sums = dict.fromkeys(self._signals, 0.0)
        for held in range(1, self._repeat + 1):  # noqa: B007
            obs, reward, terminated, truncated, info = self.env.step(copy.deepcopy(action))
            total += reward
            for name in sums:
                sums[name] += info[name]
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info | sums | {HELD_STEPS: held}


class Pixels(gymnasium.ObservationWrapper):
    """Resizes the images in an observation to `side` by `side`.

    An observation with no image is replaced by a rendered frame, which needs the mode "rgb_array".
    """

    def __init__(self, env: gymnasium.Env, side: int) -> None:
        super().__init__(with_own_context(env))
        self._side, self._parts = side, leaf_spaces(env.observation_space)
        self._images = {
            i: array_field(part, "An image in the observation")
            for i, part in enumerate(self._parts)
            if is_image(part)
        }
        self._rendered = not self._images
        require(
            not self._rendered or env.render_mode == "rgb_array",
            "Pixels needs an environment made with render_mode='rgb_array'.",
        )
        frame = spaces.Box(0, 255, (side, side, 3), np.uint8)
        own = resized_space(env.observation_space, lambda *_: (side, side))
        self.observation_space = frame if self._rendered else own

    def observation(self, observation: Any) -> Any:
        if self._rendered:
            return self._resized(as_frame(self.env.render())[None])
        space = self.env.observation_space
        parts = _parts(space, observation)
        for i, read in self._images.items():
            parts[i] = self._resized(read(parts[i]).reshape(frames_shape(self._parts[i])))
        return nest(space, parts)

    def _resized(self, frames: np.ndarray) -> np.ndarray:
        """Map `[K, H, W, C]` to `[K, side, side, C]`, and drop a K of 1."""
        size = (self._side, self._side)
        planes = [
            [Image.fromarray(plane).resize(size, Image.Resampling.BOX) for plane in frame]
            for frame in np.moveaxis(frames, -1, 1)
        ]
        resized = np.moveaxis(np.array(planes), 1, -1)
        return resized if len(resized) > 1 else resized[0]


class FrameStack(gymnasium.Wrapper):
    """Turns each single image in an observation into its latest frames `[count, H, W, C]`.

    The newest is last, and an episode starts with copies of its first frame. Stacks and all other
    parts of the observation stay as they are.

    The frames are `stride` steps apart. A loaded policy holds its actions itself, so its stride
    is the run's `action_repeat`.
    """

    def __init__(self, env: gymnasium.Env, count: int, *, stride: int = 1) -> None:
        super().__init__(env)
        require(min(count, stride) >= 1, f"count and stride must be 1 or more: {count}, {stride}.")
        parts = leaf_spaces(env.observation_space)
        require(
            any(map(is_image, parts)),
            "frame_stack needs a uint8 image of 16 pixels or more in the observation. "
            "Try --env.pixels.",
        )
        self._stride, self._readers = stride, {}
        self._recent: dict[int, deque[np.ndarray]] = {}
        for i, part in enumerate(parts):
            if is_image(part) and frames_shape(part)[0] == 1:
                self._readers[i] = array_field(part, "An image in the observation")
                self._recent[i] = deque(maxlen=(count - 1) * stride + 1)
                parts[i] = spaces.Box(0, 255, (count, *frames_shape(part)[1:]), np.uint8)
        self._shapes = [part.shape or () for part in parts]
        self.observation_space = nest_spaces(env.observation_space, parts)

    def reset(self, **kwargs: Any) -> Any:
        obs, info = self.env.reset(**kwargs)
        return self._stacked(obs, is_first=True), info

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(action)
        return self._stacked(obs, is_first=False), *rest

    def _stacked(self, obs: Any, *, is_first: bool) -> Any:
        parts = _parts(self.env.observation_space, obs)
        for i, recent in self._recent.items():
            frame = np.array(self._readers[i](parts[i])).reshape(self._shapes[i][1:])
            recent.extend([frame] * (recent.maxlen if is_first and recent.maxlen else 1))
            parts[i] = np.stack(list(recent)[:: self._stride])
        return nest(self.env.observation_space, parts)


def _parts(space: gymnasium.Space, obs: Any) -> list[Any]:
    try:
        return leaf_values(space, obs)
    except (LookupError, TypeError) as error:
        raise UsageError(
            f"An observation lacks a part of its observation_space, {space}: {error!r}."
        ) from None


def jax_env_inside(env: gymnasium.Env) -> JaxEnv | None:
    """Return the `JaxEnv` of an environment, if compiled code can do all that its wrappers do."""
    *outer, inner = layers(env)
    neutral = TimeLimit, OrderEnforcing, PassiveEnvChecker, ActionRepeat, Borrowed, Checked, Masked
    if isinstance(inner, ToGymnasium) and all(type(x) in neutral for x in outer):
        return inner.jax_env
    return None
