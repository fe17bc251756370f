"""One environment, made from its settings and wrapped as the agent sees it."""

import contextlib
import functools
import inspect
import os
import traceback
from typing import Any

import gymnasium
from gymnasium import wrappers

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.references import import_source, is_reference, resolve
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.envs import FrameStack, JaxEnv, Pixels, Simulator, ToGymnasium, make_simulator
from jaxrl_hier.envs._adapters.families.atari import with_whole_games
from jaxrl_hier.envs._adapters.families.dm_control import batched_reward
from jaxrl_hier.envs._adapters.families.table import adapter_for, replace_time_limits
from jaxrl_hier.envs._adapters.own_score import require_own_score
from jaxrl_hier.envs._adapters.rendering import simplify_rendering, with_own_context
from jaxrl_hier.envs._adapters.wrappers import (
    OLD_API,
    ActionRepeat,
    Borrowed,
    Checked,
    Masked,
    checked_layer,
    jax_env_inside,
    layers,
)
from jaxrl_hier.envs._checks import as_frame
from jaxrl_hier.envs._libraries.table import LIBRARIES, make_from_library, with_time_limit
from jaxrl_hier.envs._masks import MaskReader, has_choices
from jaxrl_hier.envs._ready_made import StandIn
from jaxrl_hier.envs._simulators.simulator import WithState
from jaxrl_hier.envs._survey.mask_source import find_source
from jaxrl_hier.run._config.schema import NO_ENV, EnvConfig

_DEFAULT_SIDE, _VIDEO_SIDE = 64, 240


def make_env(
    config: EnvConfig,
    fallback_limit: int | None = None,
    *,
    filmed: bool = False,
    shared: gymnasium.Env | None = None,
    stack_stride: int = 1,
) -> gymnasium.Env:
    """Return one environment as the agent sees it: repeating actions, as pixels, with its mask.

    Its time limit is the user's, else its own, else the fallback. If it is `filmed`, it renders.
    A `shared` environment from `open_env` is used in place of a new one, and is left open.
    The frames of any stack are `stack_stride` of its steps apart.
    """
    env = open_env(config, filmed=filmed) if shared is None else Borrowed(shared)
    if fallback_limit and not time_limit(env):
        env = wrappers.TimeLimit(env, fallback_limit)
    if config.action_repeat != 1:
        env = ActionRepeat(env, int(config.action_repeat), config.signals)
    if side := _pixel_side(config, env):
        env = Pixels(env, side)
    if config.frame_stack > 1:
        env = FrameStack(env, config.frame_stack, stride=stack_stride)
    masks = found if (found := checked_layer(env).masks) and found.source else None
    if config.simulator:
        env = WithState(env, _simulator(config, masks))
    return Masked(env) if masks else env


def open_env(config: EnvConfig, *, filmed: bool = False, to_step: bool = True) -> gymnasium.Env:
    """Make the simulator once, with its time limit and checks, and able to render if it must.

    One that is `to_step`, and not only to be described, must give the task's own score. It also
    draws a frame, so that a missing graphics library shows at once.
    """
    env, failure = None, None
    if filmed or config.pixels:
        try:
            env = _construct(config, {"render_mode": "rgb_array"} | config.kwargs)
        except UsageError as error:  # it may render without being asked, or have images already
            failure = error
    if env is None:
        env = _construct(config, config.kwargs)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(env.close)
        if to_step:
            require_own_score(env)
        env = Checked(_with_time_limit(env, config.time_limit), config.signals, config.goal_info)
        if config.action_masks and has_choices(env.action_space):
            _find_masks(env, config)
        if config.fast_rendering:
            simplify_rendering(env.unwrapped, multisampled=config.fast_rendering == "multisampled")
        if env.render_mode:
            env = with_own_context(env)
        side = None if _has_image(env) else _pixel_side(config, env)
        if side or filmed:
            name = config.id.rpartition(":")[2]
            if adapter := adapter_for(name):
                adapter.set_camera(name, env.unwrapped, side or _VIDEO_SIDE)
            if to_step:
                _require_frames(env, failure, observed=bool(side))
        on_failure.pop_all()
    return env


def time_limit(env: gymnasium.Env) -> int | None:
    limits = [w._max_episode_steps for w in layers(env) if isinstance(w, wrappers.TimeLimit)]
    return min(limits, default=None)


def _construct(config: EnvConfig, kwargs: dict[str, Any]) -> gymnasium.Env:
    require(config.id != NO_ENV, "This run was fitted with no environment. Name one with --env.")
    make = functools.partial(_call_constructor, config.id, kwargs, config.num_envs)
    try:
        env = with_whole_games(make, lift_limit=bool(config.time_limit))
    except UsageError:
        raise
    except gymnasium.error.UnregisteredEnv as error:
        raise UsageError(
            f"Unknown environment {config.id}. {error}\n"
            "If another package registers it, write package:Id. Name a class as file.py:name."
        ) from None
    except Exception as error:
        raise UsageError(f"Cannot make the environment {config.id}: {_reason(error)}") from error
    if isinstance(env, gymnasium.vector.VectorEnv):
        changes = {
            "action_repeat": 1,
            "frame_stack": 1,
            "pixels": None,
            "simulator": False,
            "workers": 0,
        }
        needed = [f"env.{key} to {x}" for key, x in changes.items() if getattr(config, key) != x]
        if needed:
            env.close()
            raise UsageError(
                f"{config.id} is a VectorEnv, which is taken as it is. Set {' and '.join(needed)}."
            )
        return StandIn(env, config.worker_timeout)
    is_from_gym = any(base.__module__ == "gym.core" for base in type(env).__mro__)
    require(
        isinstance(env, gymnasium.Env | JaxEnv),
        f"{config.id} gives a {type(env).__name__}, not a gymnasium.Env or a JaxEnv."
        + is_from_gym * f" {OLD_API}",
    )
    for name in ("observation_space", "action_space"):
        require(
            isinstance(getattr(env, name, None), gymnasium.Space),
            f"{config.id} needs the attribute {name}, set to one of gymnasium.spaces.",
        )
    if isinstance(env, JaxEnv):
        return ToGymnasium(with_time_limit(env, config.time_limit), "rgb_array")
    return env


def _call_constructor(env_id: str, kwargs: dict[str, Any], num_envs: int) -> Any:
    where, _, name = env_id.rpartition(":")
    if where in LIBRARIES:
        return make_from_library(where, name, kwargs)
    module = import_source(where) if where else None
    if adapter := adapter_for(name):
        return adapter.make(name, kwargs)
    if is_reference(env_id) and (hasattr(module, name) or name not in gymnasium.registry):
        return _call_factory(resolve(env_id), kwargs, num_envs)
    require(not os.path.isfile(name), f"Name the class or factory in the file: {name}:NAME.")
    return gymnasium.make(name, disable_env_checker=True, **kwargs)


def _call_factory(factory: Any, kwargs: dict[str, Any], num_envs: int) -> Any:
    """Call a class or a function. One that makes a `VectorEnv` gets `num_envs`, if it takes it."""
    size = inspect.signature(factory).parameters.get("num_envs")
    if size and size.default is size.empty and "num_envs" not in kwargs:
        return factory(**kwargs, num_envs=num_envs)
    env = factory(**kwargs)
    if size and isinstance(env, gymnasium.vector.VectorEnv) and env.num_envs != num_envs:
        env.close()
        return factory(**kwargs | {"num_envs": num_envs})
    return env


def _reason(error: Exception) -> str:
    """Return an exception's type, its message if it has one, and the line that raised it."""
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")
    place = traceback.extract_tb(error.__traceback__)[-1]
    if place.filename == __file__:
        return summary
    return f"{summary}\n  at {place.filename}, line {place.lineno}, in {place.name}: {place.line}"


def _with_time_limit(env: gymnasium.Env, limit: int | None) -> gymnasium.Env:
    """Replace every limit inside by the user's. With none, a `JaxEnv` gets the one it declares."""
    if limit:
        replace_time_limits(env.vector if isinstance(env, StandIn) else env, limit)
    elif isinstance(env.unwrapped, ToGymnasium) and not time_limit(env):
        limit = env.unwrapped.jax_env.max_episode_steps
    return wrappers.TimeLimit(env, limit) if limit else env


def _find_masks(env: Checked, config: EnvConfig) -> None:
    source = find_source(env, jax_env_inside(env), in_info=config.mask_in_info)
    require(
        not source or config.action_repeat == 1,
        f"{config.id} has an action mask, and an action that is held could become illegal. Set "
        "env.action_repeat to 1, or repeat actions in a wrapper that knows the rules.",
    )
    env.read_masks(MaskReader(env.action_space, source))


def _has_image(env: gymnasium.Env) -> bool:
    return any(map(is_image, leaf_spaces(env.observation_space)))


def _pixel_side(config: EnvConfig, env: gymnasium.Env) -> int | None:
    if config.pixels == "auto":
        return None if _has_image(env) else _DEFAULT_SIDE
    return config.pixels


def _require_frames(env: gymnasium.Env, failure: UsageError | None, *, observed: bool) -> None:
    """Draw a frame, or say why not. The `failure` is that of asking for the mode "rgb_array"."""
    purpose = "observe pixels" if observed else "render a video"
    remedy = "Use another preset" if observed else "Do without the video"
    env.reset(seed=0)
    try:
        require(env.render_mode == "rgb_array", str(failure or "its render_mode is not rgb_array"))
        frame = env.render()
        require(frame is not None, "it draws nothing")
    except Exception as error:  # a missing display or graphics library takes many forms
        reason = str(error) if isinstance(error, UsageError) else _reason(error)
        raise UsageError(
            f"Cannot {purpose}: {reason.rstrip('.')}.\n{remedy}. With no display, MuJoCo needs "
            "the system's libosmesa6 and MUJOCO_GL=osmesa."
        ) from error
    as_frame(frame)


def _simulator(config: EnvConfig, masks: MaskReader | None) -> Simulator:
    twin = _with_time_limit(_construct(config, config.kwargs), config.time_limit)
    reward = resolve(config.batched_reward) if config.batched_reward else batched_reward(config.id)
    repeat = int(config.action_repeat)
    return make_simulator(Checked(twin), action_repeat=repeat, batched_reward=reward, masks=masks)
