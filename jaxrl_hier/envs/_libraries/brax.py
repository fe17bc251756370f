"""The environments of Brax and of MuJoCo Playground, without their training wrappers."""

import importlib
import math
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._trees import select
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._libraries.states import with_fixed_types
from jaxrl_hier.envs._libraries.wrappers import require_no_training_wrapper


class Brax(JaxEnv):
    """A bare environment of Brax or Playground, with actions in ±1 and a time limit.

    If it observes a dict, the agent gets all of it, privileged entries too. An agent's
    `state_parts` can leave those out.

    As in their training wrappers, one step holds the action for `action_repeat` of the task's, and
    `episode_length` counts the task's. Both default to Playground's config, or else to 1 and 1,000.
    """

    def __init__(
        self, env: Any, *, episode_length: int | None = None, action_repeat: int | None = None
    ) -> None:
        require_no_training_wrapper(env, "env")
        self.env, self._config = env, getattr(env, "_config", None)
        if episode_length is None:
            episode_length = getattr(self._config, "episode_length", 1_000)
        if action_repeat is None:
            action_repeat = getattr(self._config, "action_repeat", 1)
        require(
            all(x >= 1 and x == int(x) for x in (episode_length, action_repeat)),
            "episode_length and action_repeat must be whole numbers of 1 or more, not "
            f"{episode_length} and {action_repeat}.",
        )
        self._repeat = int(action_repeat)
        self.max_episode_steps = math.ceil(episode_length / action_repeat)

        def box(x: Any) -> spaces.Box:
            return spaces.Box(-np.inf, np.inf, x.shape)

        obs = jax.eval_shape(env.reset, jax.random.PRNGKey(0)).obs
        parts = jax.tree.map(box, obs)
        self.observation_space = spaces.Dict(parts) if isinstance(parts, dict) else parts
        self.action_space = spaces.Box(-1, 1, (env.action_size,))

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        state = self.env.reset(key)
        return with_fixed_types(state), state.obs

    def step(self, state: PyTree, action: PyTree, key: jax.Array) -> tuple[PyTree, Outcome]:
        def again(_: jax.Array, so_far: tuple[PyTree, Outcome]) -> tuple[PyTree, Outcome]:
            old, last = so_far
            new, outcome = self._step_once(old, action)
            now, before = dict(outcome.info or {}), last.info or {}
            sums = {x: before[x] + now[x] for x in now if x not in ("success", "is_success")}
            outcome = outcome._replace(reward=last.reward + outcome.reward, info=now | sums)
            return select(last.terminated, so_far, (new, outcome))

        result = self._step_once(state, action)
        return result if self._repeat == 1 else jax.lax.fori_loop(1, self._repeat, again, result)

    def _step_once(self, state: PyTree, action: PyTree) -> tuple[PyTree, Outcome]:
        new = self.env.step(with_fixed_types(state), action)
        outcome = Outcome(new.obs, new.reward, new.done > 0, info=dict(new.metrics))
        return with_fixed_types(new, like=state), outcome

    def _lengthen(self, limit: int) -> None:
        """Some of Playground's tasks start their own count anew at their config's length."""
        self.max_episode_steps = limit
        if self._config is not None and hasattr(self._config, "episode_length"):
            self._config.episode_length = limit * self._repeat


def make_brax(library: Any, name: str, kwargs: dict[str, Any]) -> Brax:
    """Its other backends fail on MuJoCo 4.2, so the default here is MJX."""
    envs = importlib.import_module("brax.envs")
    own: dict[str, Any] = {"backend": "mjx"} | kwargs
    timing = {key: own.pop(key, None) for key in ("episode_length", "action_repeat")}
    return Brax(envs.get_environment(name, **own), **timing)


def make_playground(library: Any, name: str, kwargs: dict[str, Any]) -> Brax:
    """Keywords override the task's config. Its own default, Warp, needs an NVIDIA card."""
    return Brax(library.registry.load(name, config_overrides={"impl": "jax"} | kwargs))
