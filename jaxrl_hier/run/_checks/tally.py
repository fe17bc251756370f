"""What `check_env` keeps of the steps that it takes, in a memory that does not grow with them."""

import collections
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier.core import EnvSpec, PyTree, Step, index
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values
from jaxrl_hier.run._checks.advice import Traits
from jaxrl_hier.run._engine.collector import simulator_steps

_COUNTED_REWARDS, _MEASURED_MOVES, _GOAL_STEPS = 1_000, 10_000, 100


class Episode(NamedTuple):
    length: int = 0
    total: float = 0.0
    terminated: bool = False
    success: float = math.nan


class GoalStep(NamedTuple):
    """The arguments of `compute_reward` for one step, and that step's reward."""

    achieved: PyTree
    desired: PyTree
    info: dict[str, Any]
    reward: float


class Tally:
    """Sums up the steps of one environment.

    Attributes:
        ended: the episodes that have ended.
        running: the episode that is going on.
        faults: for the reward and each part of the observation, what was wrong with its values.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, space = spec, spec.observation_space
        keys = set(space.spaces) if isinstance(space, spaces.Dict) else set()
        self._is_goal_task = {"achieved_goal", "desired_goal"} <= keys
        self.ended: list[Episode] = []
        self.running, self.steps = Episode(), 0
        self.faults: dict[str, str] = {}
        self._decisions, self._finite, self._total, self._has_success = 0, 0, 0.0, False
        self._lowest, self._highest = math.inf, -math.inf
        self._rewards: collections.Counter[float] = collections.Counter()
        self._moves: list[float] = []
        self._usual_steps: list[GoalStep] = []
        self._unusual_steps: list[GoalStep] = []

    def add(self, steps: Step) -> None:
        """Take in the next steps `[T, ...]` of the running episode."""
        rewards = np.asarray(steps.reward, float)
        finite = rewards[np.isfinite(rewards)]
        if len(finite) < len(rewards):
            self.faults["reward"] = "A reward was NaN or infinite, which stops training."
        self._decisions += len(rewards)
        self._finite, self._total = self._finite + len(finite), self._total + finite.sum()
        self._lowest = finite.min(initial=self._lowest)
        self._highest = finite.max(initial=self._highest)
        self._rewards.update(finite.tolist())
        if len(self._rewards) > 2 * _COUNTED_REWARDS:  # Only the commonest matters.
            self._rewards = collections.Counter(dict(self._rewards.most_common(_COUNTED_REWARDS)))
        self._inspect(steps.obs)
        self._inspect(steps.next_obs)
        if self._is_goal_task:
            self._sample_goals(steps)

        length = int(simulator_steps(steps).sum())
        self.steps += length
        self._has_success |= not np.isnan(steps.info["success"]).all()
        self.running = Episode(
            self.running.length + length,
            self.running.total + finite.sum(),
            bool(steps.terminated[-1]),
            float(np.nan_to_num(steps.info["success"][-1])),
        )
        if steps.done[-1]:
            self.ended.append(self.running)
            self.running = Episode()

    @property
    def goal_steps(self) -> list[GoalStep]:
        """A goal task's first steps with an unusual reward, and its first with the usual one."""
        return self._unusual_steps + self._usual_steps

    def figures(self) -> dict[str, Any]:
        def mean(field: str) -> float | None:
            return float(np.mean([getattr(x, field) for x in self.ended])) if self.ended else None

        terminated = sum(x.terminated for x in self.ended)
        return {
            "steps": self.steps,
            "reward_min": float(self._lowest) if self._finite else 0.0,
            "reward_mean": float(self._total / max(self._finite, 1)),
            "reward_max": float(self._highest) if self._finite else 0.0,
            "reward_unusual": (self._decisions - self._usual()[1]) / self._decisions,
            "episodes": len(self.ended),
            "terminated": terminated,
            "truncated": len(self.ended) - terminated,
            "cut": int(self.running.length > 0),
            "length_mean": mean("length"),
            "return_mean": mean("total"),
            "success": mean("success") if self._has_success else None,
        }

    def traits(self) -> Traits:
        figures, moves = self.figures(), np.array(self._moves or [0])
        # A constant reward at each step, until the agent fails, is a dense one for surviving.
        is_survival = self._usual()[0] > 0 and figures["terminated"] > len(self.ended) / 2
        longest = max(x.length for x in (*self.ended, self.running))
        return Traits(
            is_sparse=figures["reward_unusual"] < 0.1 and not is_survival,
            is_goal_task=self._is_goal_task,
            is_long=longest >= 200 or not self.ended,
            travels=bool(np.mean(moves > 1e-3 * moves.max()) > 0.5),
        )

    def _usual(self) -> tuple[float, int]:
        """Return the commonest reward and its count."""
        return max(self._rewards.items(), key=lambda item: item[1], default=(0.0, 0))

    def _inspect(self, obs: PyTree) -> None:
        """Note the parts of observations that are not finite, or leave their Box."""
        space = self._spec.observation_space
        paths = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), obs)
        names, values = leaf_values(space, paths), leaf_values(space, obs)
        for name, part, x in zip(names, leaf_spaces(space), values, strict=True):
            if not np.isfinite(x).all():
                fault = f"The observation{name} was NaN or infinite, which stops training."
                self.faults[name] = fault
            elif isinstance(part, spaces.Box) and name not in self.faults:
                dtype = x.dtype if x.dtype.kind == "f" else part.dtype  # It rounds as values did.
                outside = (x < part.low.astype(dtype)) | (x > part.high.astype(dtype))
                if outside.any():
                    fault = (
                        f"The observation{name} was {x[outside][0]:g}, outside its space {part}."
                    )
                    self.faults[name] = fault

    def _sample_goals(self, steps: Step) -> None:
        before, after = steps.obs["achieved_goal"], steps.next_obs["achieved_goal"]
        is_place = isinstance(before, np.ndarray) and before[0].size <= 3
        if is_place and len(self._moves) < _MEASURED_MOVES:
            moves = np.abs(after.astype(float) - before).reshape(len(before), -1)
            self._moves += moves.max(1).tolist()
        info = {name: steps.info[name] for name in (*self._spec.signals, *self._spec.goal_info)}
        sample = GoalStep(after, steps.obs["desired_goal"], info, steps.reward)  # type: ignore[arg-type]
        is_usual = steps.reward == self._usual()[0]
        for kept, chosen in ((self._usual_steps, is_usual), (self._unusual_steps, ~is_usual)):
            for i in np.flatnonzero(chosen)[: _GOAL_STEPS - len(kept)]:
                kept.append(jax.tree.map(np.copy, index(sample, i)))
