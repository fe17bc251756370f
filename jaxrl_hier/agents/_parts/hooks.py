"""Users' functions that make a UVF: samplers of contexts, and conditions on steps."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Checked, Fraction, Size
from jaxrl_hier.agents._parts.checks import Unused, require_shapes, traced, unused
from jaxrl_hier.agents._parts.preprocessing import Preprocessor
from jaxrl_hier.core import PyTree, Reference, Step, resolve
from jaxrl_hier.hierarchy import Context, mix_context, relabel_fraction

Sampler = Callable[[jax.Array, PyTree], Context]


@dataclasses.dataclass(frozen=True, kw_only=True)
class HookConfig(Checked):
    """Settings of a UVF's context. A sampler is a function `(key, obs) -> tuple of vectors`."""

    explore_sampler: Reference | None = None
    """This sampler draws the context in training. None takes the task's `desired_goal`, or at
    HIRO's low level the high level's subgoal."""
    eval_sampler: Reference | None = None
    """This sampler draws the context in greedy episodes. None takes the same default as
    `explore_sampler`, or that sampler itself if the task has no goal."""
    train_sampler: Reference | None = None
    """This sampler relabels the contexts of sampled transitions. None keeps the stored ones."""
    train_share: Fraction = 1.0
    """`train_sampler` relabels this fraction of each batch."""
    train_entries: tuple[tuple[int, ...], ...] | None = None
    """`train_sampler` relabels these entries of each part of the context. None relabels all."""
    critic_outputs: Size = 1
    """Each critic has this many outputs, which `critic_hook` turns into a value."""
    critic_hook: Reference | None = None
    """This function `(critic output, obs, context) -> value` ends each critic."""
    store_when: Reference | None = None
    """Only the steps for which this function of a `Step` is true enter the replay buffer."""
    redraw_when: Reference | None = None
    """A new context is drawn when this function of a `Step` is true, and at an episode's end."""
    reset_when: Reference | None = None
    """A training episode is truncated when this function of a `Step` is true."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.critic_outputs == 1 or self.critic_hook, "critic_outputs needs a critic_hook")


class Samplers:
    """A UVF's samplers and its critic hook, checked on one example.

    `default` draws the context where the settings name no sampler.
    """

    def __init__(
        self, config: HookConfig, preprocessor: Preprocessor, default: Sampler, prefix: str = ""
    ) -> None:
        self._config, example = config, (jax.random.PRNGKey(0), preprocessor.example_obs)
        self.explore: Sampler = _optional(config.explore_sampler) or default
        has_default = bool(jax.eval_shape(default, *example))
        self.greedy = _optional(config.eval_sampler) or (default if has_default else self.explore)
        self._train = _optional(config.train_sampler)
        self.critic_hook = _optional(config.critic_hook)

        shapes = traced(f"{prefix}explore_sampler", self.explore, *example)
        require(
            isinstance(shapes, tuple) and all(part.ndim == 1 for part in shapes),
            f"{prefix}explore_sampler must return a tuple of vectors, but gives {shapes}.",
        )
        self.example: Context = tuple(jnp.zeros(part.shape) for part in shapes)
        self.sizes = sizes = [len(part) for part in self.example]
        self._entries = config.train_entries or [range(size) for size in sizes]
        require(
            len(self._entries) == len(sizes)
            and all(set(e) <= set(range(n)) for e, n in zip(self._entries, sizes, strict=True)),
            f"{prefix}train_entries does not fit a context whose parts have sizes {sizes}.",
        )
        require_shapes(f"{prefix}eval_sampler", self.greedy, *example, expected=self.example)
        if self._train:
            require_shapes(f"{prefix}train_sampler", self._train, *example, expected=self.example)
        if self.critic_hook:
            arguments = np.zeros(config.critic_outputs, np.float32), example[1], self.example
            require_shapes(f"{prefix}critic_hook", self.critic_hook, *arguments, expected=0.0)

    def draw(self, key: jax.Array, obs: PyTree, *, greedy: bool) -> Context:
        context = (self.greedy if greedy else self.explore)(key, obs)
        return tuple(jnp.asarray(part, jnp.float32) for part in context)

    def relabel(self, key: jax.Array, obs: PyTree, context: Context) -> Context:
        """Let any `train_sampler` replace part of the contexts of a batch."""
        if not (self._train and context):
            return context
        choice_key, draw_key = jax.random.split(key)
        drawn = jax.vmap(self._train)(jax.random.split(draw_key, len(context[0])), obs)
        drawn = mix_context(context, drawn, self._entries)
        return relabel_fraction(choice_key, self._config.train_share, drawn, context)

    def unused(self) -> Unused:
        return unused("train_share", "train_entries", unless=self._train, needs="a train_sampler")


class Conditions:
    """A UVF's three conditions on a `Step`. It is false if none is set."""

    def __init__(self, config: HookConfig, prefix: str = "") -> None:
        settings = {x: getattr(config, x) for x in ("store_when", "redraw_when", "reset_when")}
        self._functions = {name: resolve(own) for name, own in settings.items() if own}
        self._prefix = prefix

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def __bool__(self) -> bool:
        return bool(self._functions)

    def __call__(self, name: str, steps: Step) -> jax.Array:
        """Test steps with any leading axes. By default all are stored, and nothing else holds.

        Any call checks all three, so that a fault in one shows when `record` is first traced.
        """
        leading = jnp.shape(steps.reward)
        for setting, function in self._functions.items():
            one = jax.tree.map(
                lambda x: jnp.zeros_like(x, shape=np.shape(x)[len(leading) :]), steps
            )
            require_shapes(self._prefix + setting, function, one, expected=False)
        if name not in self._functions:
            return jnp.full(leading, name == "store_when")
        function = self._functions[name]
        for _ in leading:
            function = jax.vmap(function)
        return jnp.asarray(function(steps), bool)


def observe_by(agent: object, observe: Callable[..., Any], *conditions: Conditions) -> None:
    """Give an agent the method `observe` if it has any condition. The loop is quicker without."""
    if any(conditions):
        require(
            not hasattr(type(agent), "observe"),
            "store_when, redraw_when and reset_when would replace this agent's own observe.",
        )
        agent.observe = observe  # type: ignore[attr-defined]


def _optional(reference: Reference | None) -> Any:
    return resolve(reference) if reference else None
