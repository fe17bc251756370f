"""Metrics and faults, gathered on the device, and the warnings that the host draws from them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import NonFiniteError, require
from jaxrl_hier.core import Agent, Metrics, PyTree, Step

_NEVER = np.iinfo(np.int32).max
_EPISODE_METRICS = ("train/return", "train/length", "train/success")
_SIGNALS = ("observation", "reward", "action")  # a cause comes before its effects
_FAIR_STEPS, _FAIR_EPISODES = 5_000, 5  # after these, a task should have given a reward


def non_finite(steps: Step) -> dict[str, jax.Array]:
    """Flag the `[T, num_envs]` steps at which each signal holds a NaN or an infinity."""
    xp = np if isinstance(steps.reward, np.ndarray) else jnp

    def flags(tree: PyTree) -> PyTree:
        leaves = [x.reshape(*steps.reward.shape, -1) for x in jax.tree.leaves(tree)]
        return ~xp.stack([xp.isfinite(x).all(-1) for x in leaves]).all(0)

    return {
        "observation": flags(steps.obs) | flags(steps.next_obs),
        "reward": flags(steps.reward),
        "action": flags(steps.action),
    }


class RewardsSeen(NamedTuple):
    """The rewards that the task has given since the run began."""

    lowest: jax.Array
    highest: jax.Array
    any_terminated: jax.Array
    episodes: jax.Array
    steps: jax.Array
    """This is less than the run's step if the run began before these figures were stored."""

    @classmethod
    def init(cls) -> Self:
        infinity = np.float32(np.inf)
        return cls(*map(jnp.array, (infinity, -infinity, np.False_, np.int32(0), np.int32(0))))

    def add(self, steps: Step, lengths: jax.Array) -> "RewardsSeen":
        return RewardsSeen(
            jnp.minimum(self.lowest, steps.reward.min()),
            jnp.maximum(self.highest, steps.reward.max()),
            self.any_terminated | steps.terminated.any(),
            self.episodes + steps.done.sum(dtype=jnp.int32),
            self.steps + lengths.sum(dtype=jnp.int32),
        )


class MetricAccumulator(NamedTuple):
    totals: dict[str, jax.Array]
    """`[2]` for each metric: its sum and its count since the last row.

    Success shares the count of `train/length`. In place of a count, it has a positive number if
    the task has ever reported success, since some tasks do so only when they are won.
    """
    faults: dict[str, jax.Array]
    """For each signal and metric, the first step at which it was not finite."""
    episode: jax.Array
    """`[2, num_envs]`: the return and the length of the open episodes."""
    rewards: RewardsSeen

    @classmethod
    def init(cls, metrics: Sequence[str], num_envs: int) -> Self:
        taken = {"step", "seconds", *_SIGNALS, *_EPISODE_METRICS}.intersection(metrics)
        require(not taken, f"An agent's metrics cannot be named {sorted(taken)}. Add a prefix.")
        return cls(
            {name: jnp.zeros(2) for name in (*_EPISODE_METRICS, *metrics)},
            {name: jnp.array(_NEVER, jnp.int32) for name in (*_SIGNALS, *metrics)},
            jnp.zeros((2, num_envs)),
            RewardsSeen.init(),
        )

    def add_steps(
        self, steps: Step, steps_before: jax.Array, lengths: jax.Array
    ) -> "MetricAccumulator":
        """Count the episodes that end in a rollout of steps of these lengths, and note faults."""

        def extend(episode: jax.Array, row: PyTree) -> tuple[jax.Array, jax.Array]:
            reward, length, first = row
            episode = jnp.where(first, 0, episode) + jnp.stack([reward, length])
            return episode, episode

        lengths = jnp.asarray(lengths)
        episode, so_far = jax.lax.scan(extend, self.episode, (steps.reward, lengths, steps.first))
        totals, faults = dict(self.totals), dict(self.faults)
        for name, value in (("train/return", so_far[:, 0]), ("train/length", so_far[:, 1])):
            totals[name] += jnp.stack([value.sum(where=steps.done), steps.done.sum()])
        success, (wins, reported) = steps.info["success"], totals["train/success"]
        wins += jnp.nansum(success, where=steps.done)
        reported = jnp.maximum(reported, ~jnp.isnan(success).all())
        totals["train/success"] = jnp.stack([wins, reported])
        for name, flags in non_finite(steps).items():
            taken = lengths.ravel().sum(where=np.arange(flags.size) <= flags.argmax())
            step = jnp.where(flags.any(), steps_before + taken, _NEVER)
            faults[name] = jnp.minimum(faults[name], step)
        return MetricAccumulator(totals, faults, episode, self.rewards.add(steps, lengths))

    def add_metrics(self, metrics: Metrics, step: jax.Array) -> "MetricAccumulator":
        totals, faults = dict(self.totals), dict(self.faults)
        for name, value in metrics.items():
            value = jnp.mean(value, dtype=jnp.float32)
            totals[name] += jnp.stack([value, 1])
            faults[name] = jnp.minimum(faults[name], jnp.where(jnp.isfinite(value), _NEVER, step))
        return self._replace(totals=totals, faults=faults)

    def check(self) -> None:
        """On the host, raise for the earliest fault."""
        step = min(map(int, self.faults.values()))
        if step != _NEVER:
            names = [name for name, first in self.faults.items() if first == step]
            signals = [name for name in _SIGNALS if name in names]
            culprit = f"The {signals[0]}" if signals else ", ".join(names)
            raise NonFiniteError(f"{culprit} became non-finite at step {step}.")

    def has_success(self) -> bool:
        """On the host, tell whether the task has ever reported success or failure."""
        return bool(self.totals["train/success"][1])

    def lacks_reward(self, step: int) -> bool:
        """On the host, tell whether a fair number of steps has shown nothing to learn from.

        Equal rewards do teach if episodes terminate, as in CartPole, unless they are all 0.
        """
        seen, num_envs = self.rewards, self.episode.shape[-1]
        has_episodes = seen.episodes >= max(_FAIR_EPISODES, num_envs)
        is_fair = step >= _FAIR_STEPS * (1 if has_episodes else num_envs)
        is_flat = seen.lowest == seen.highest and (seen.highest == 0 or not seen.any_terminated)
        return bool(seen.steps == step and is_fair and is_flat)

    def means(self) -> dict[str, float]:
        """On the host, return the means of the metrics that have values."""
        wins = self.totals["train/success"][0]
        episodes = self.totals["train/length"][1] if self.has_success() else 0
        totals = self.totals | {"train/success": (wins, episodes)}
        return {name: float(total / count) for name, (total, count) in totals.items() if count}

    def blank(self) -> "MetricAccumulator":
        """Return an accumulator of the same metrics that has counted nothing."""
        metrics = [name for name in self.totals if name not in _EPISODE_METRICS]
        return self.init(metrics, self.episode.shape[-1])

    def continuing(self, old: "MetricAccumulator") -> "MetricAccumulator":
        """Return an accumulator of these metrics, with all that an `old` one has counted."""
        blank = self.blank()
        return old._replace(
            totals={name: old.totals.get(name, x) for name, x in blank.totals.items()},
            faults={name: old.faults.get(name, x) for name, x in blank.faults.items()},
        )

    def cleared(self) -> "MetricAccumulator":
        totals = jax.tree.map(jnp.zeros_like, self.totals)
        totals["train/success"] = self.totals["train/success"] * np.array([0, 1], np.float32)
        return self._replace(totals=totals)


class Diagnosis:
    """Warns of why a run may learn nothing: once for its rewards, and once for its agent."""

    def __init__(self, prefix: str = "", *, is_pretrained: bool) -> None:
        self._prefix, self._is_pretrained = prefix, is_pretrained
        self._has_told_of_rewards = self._has_told_of_agent = False

    def recall(
        self,
        agent: Agent,
        rows: Iterable[Mapping[str, float]],
        metrics: MetricAccumulator,
        step: int,
    ) -> None:
        """Note the warnings that a run has had before it was resumed."""
        self._has_told_of_rewards = metrics.lacks_reward(step)
        self._has_told_of_agent = any(_diagnose(agent, row) for row in rows)

    def check_rewards(self, agent: Agent, metrics: MetricAccumulator, step: int) -> None:
        if getattr(agent, "relabels_rewards", False):
            return
        if self._has_told_of_rewards or not metrics.lacks_reward(step):
            return
        self._has_told_of_rewards = True
        reward = float(metrics.rewards.highest)
        if reward > 0 and self._is_pretrained:  # it may never have let a pole fall
            return
        seen = f"every reward was {reward:g}, and no episode terminated" if reward else "all were 0"
        warnings.warn(
            f"{self._prefix}No reward to learn from has been seen in {step:,} steps: {seen}. "
            "Check the task's reward. If it is sparse, the agent may yet find it. An easier task "
            "helps, and so does a curiosity bonus, if the agent has none.",
            stacklevel=2,
        )

    def check_row(self, agent: Agent, row: Mapping[str, float]) -> None:
        for message in () if self._has_told_of_agent else _diagnose(agent, row):
            self._has_told_of_agent = True
            warnings.warn(f"{self._prefix}{message}", stacklevel=2)


def _diagnose(agent: Agent, row: Mapping[str, float]) -> Sequence[str]:
    diagnose = getattr(agent, "diagnose", None)
    messages = (diagnose and diagnose(dict(row))) or ()
    return [messages] if isinstance(messages, str) else list(messages)
