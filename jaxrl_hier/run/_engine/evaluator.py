"""The episodes that score a policy, and the figures that sum them up."""

import collections
import dataclasses
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jaxrl_hier._errors import NonFiniteError, require
from jaxrl_hier._settings.references import resolve
from jaxrl_hier.core import Agent, PyTree, Step
from jaxrl_hier.core._trees import index
from jaxrl_hier.envs._ready_made import ReadyMadeVectorEnv
from jaxrl_hier.envs._vector import Options
from jaxrl_hier.run._compilation import compile_in_thread
from jaxrl_hier.run._config.schema import RunConfig
from jaxrl_hier.run._engine.build import SHOWN_STEPS, make_vector_env, making_another
from jaxrl_hier.run._engine.collector import Collector, simulator_steps
from jaxrl_hier.run._engine.metrics import non_finite

KEPT_EPISODES = 5
_MOST_JAX_ENVS, _MOST_HOST_ENVS = 100, 10
_ROLLOUT_STEPS = 50  # between two checks of which episodes have ended
_FIGURES = {"step", "episodes", "cut_episodes", "sampled", "return_mean", "return_std"}
_FIGURES |= {"success", "success_by_target"}


def evaluation_key(seed: int, *, during_training: bool) -> jax.Array:
    """Return a key from a stream of its own, so that `eval` sees episodes that no run has."""
    return jax.random.fold_in(jax.random.PRNGKey(seed), 2**31 + during_training)


class _Piece(NamedTuple):
    """Consecutive steps `[T, ...]` of the episode of this number."""

    episode: int
    steps: Step
    is_cut: bool


@dataclasses.dataclass
class _Tally:
    """What an episode has earned so far. Its steps stay in memory only if they are needed."""

    return_: float = 0.0
    success: float = math.nan
    is_cut: bool = False
    pieces: list[Step] = dataclasses.field(default_factory=list)
    own: dict[str, float] = dataclasses.field(default_factory=dict)

    def add(self, steps: Step) -> None:
        self.return_ += float(np.sum(steps.reward, dtype=np.float64))
        reports = steps.info["success"]
        if not (math.isnan(self.success) and np.isnan(reports).all()):
            self.success = float(np.nan_to_num(reports[-1]))


class Evaluator:
    """Runs a fixed number of episodes for each target, in its own or a `shared` environment.

    Attributes:
        episodes: how many are run. The environments of a ready-made `VectorEnv` may be different
            tasks, so there the number is rounded up until all run equally many.
        latest: the first few episodes for each target, from the last evaluation.
    """

    def __init__(
        self, config: RunConfig, agent: Agent, episodes: int, shared: gymnasium.Env | None = None
    ) -> None:
        self._config, self._has_told = config.eval, False
        self._metrics = {name: resolve(ref) for name, ref in config.eval.metrics.items()}
        require(
            self._metrics.keys().isdisjoint(_FIGURES),
            f"eval.metrics cannot use the names {sorted(_FIGURES)}.",
        )
        with making_another():
            self.envs = make_vector_env(
                config.env,
                min(episodes, _MOST_JAX_ENVS),
                num_host_envs=min(episodes, _MOST_HOST_ENVS),
                state_parts=config.agent.get("state_parts"),
                shared=shared,
            )
        tasks = self.envs.spec.num_envs if isinstance(self.envs, ReadyMadeVectorEnv) else 1
        self.episodes = math.ceil(episodes / tasks) * tasks
        greedy = not config.eval.sample
        self._collector = Collector(agent, self.envs, _ROLLOUT_STEPS, greedy=greedy, scored=True)
        named = getattr(self.envs.env, "evaluation_targets", {})
        self.targets: dict[str, Options] = dict(named) or {"": {}}
        self.latest: dict[str, list[Step]] = {}
        self._wait_for_compiler: Callable[[], object] = lambda: None

    def compile_ahead(self, policy: PyTree) -> None:
        """Have another core compile the episodes of a JAX environment, while this one trains."""
        if self.envs.pure:
            key, options = jax.random.PRNGKey(0), next(iter(self.targets.values()))
            state = jax.eval_shape(self._collector.start, key, options)
            self._wait_for_compiler = compile_in_thread(self._collector.roll, policy, state, key)  # type: ignore[arg-type]

    def __call__(
        self, policy: PyTree, key: jax.Array, step: int, *, has_success: bool = False
    ) -> dict[str, Any]:
        """Return the means over episodes. Success is that of an episode's last step.

        Some tasks report success only when they are won. With `has_success`, which says that
        training has seen it, an evaluation without a win scores 0.
        """
        by_target = {
            name: self._tally(policy, jax.random.fold_in(key, i), name, step)
            for i, name in enumerate(self.targets)
        }
        tallies = [tally for own in by_target.values() for tally in own]

        def success(tallies: list[_Tally]) -> float:
            return float(np.nan_to_num([x.success for x in tallies]).mean())

        returns = np.array([x.return_ for x in tallies])
        result: dict[str, Any] = {
            "return_mean": float(returns.mean()),
            "return_std": float(returns.std()),
        }
        if has_success or not all(math.isnan(x.success) for x in tallies):
            result["success"] = success(tallies)
            if any(self.targets):
                result["success_by_target"] = {name: success(x) for name, x in by_target.items()}
        result |= {name: float(np.mean([x.own[name] for x in tallies])) for name in self._metrics}
        if cut := sum(x.is_cut for x in tallies):
            result["cut_episodes"] = cut
            warnings.warn(
                f"The score is that of episodes cut after {self._config.max_steps:,} steps. Raise "
                "eval.max_steps if they end later, or set env.time_limit if they never do.",
                stacklevel=1,
            )
        return result | ({"sampled": True} if self._config.sample else {})

    def run_episodes(
        self, policy: PyTree, key: jax.Array, options: Options, max_steps: int | None = None
    ) -> Iterator[Step]:
        """Yield episodes of `[T, ...]`. One that had to be cut ends with a truncation."""
        running = collections.defaultdict(list)
        for episode, steps, _ in self._pieces(policy, key, options, max_steps):
            running[episode].append(steps)
            if steps.done[-1]:
                yield _joined(running.pop(episode))

    def _tally(self, policy: PyTree, key: jax.Array, target: str, step: int) -> list[_Tally]:
        tallies = [_Tally() for _ in range(self.episodes)]
        for episode, steps, is_cut in self._pieces(policy, key, self.targets[target]):
            tally, is_shown = tallies[episode], episode < KEPT_EPISODES
            faults = [(x.argmax(), name) for name, x in non_finite(steps).items() if x.any()]
            _require_finite([name for _, name in sorted(faults, key=lambda x: x[0])], step)
            tally.add(steps)
            tally.is_cut = is_cut
            if self._metrics or (is_shown and len(tally.pieces) * _ROLLOUT_STEPS < SHOWN_STEPS):
                tally.pieces.append(steps)
            if self._metrics and steps.done[-1]:
                whole = _joined(tally.pieces)
                tally.own = {name: float(metric(whole)) for name, metric in self._metrics.items()}
                _require_finite([x for x, y in tally.own.items() if not math.isfinite(y)], step)
                tally.pieces = [whole] * is_shown
        self.latest[target] = [_joined(x.pieces) for x in tallies[:KEPT_EPISODES]]
        return tallies

    def _tell_of_long_episode(self) -> None:
        if not self._has_told:
            self._has_told = True
            print(
                f"An evaluation's episode is past {SHOWN_STEPS:,} steps, and may go on to "
                f"{self._config.max_steps:,}. If it never ends, set env.time_limit.",
                file=sys.stderr,
            )

    def _pieces(
        self, policy: PyTree, key: jax.Array, options: Options, max_steps: int | None = None
    ) -> Iterator[_Piece]:
        """Run the episodes, with a quota for each environment so as to favour no length.

        An environment whose episode is cut waits for the others, and then all start again.
        """
        self._wait_for_compiler()
        num_envs = self.envs.spec.num_envs
        limit = (
            math.inf if self.envs.time_limit else min(self._config.max_steps, max_steps or math.inf)
        )
        episodes = list(range(num_envs))  # Each environment runs every num_envs-th.
        while running := {i: 0 for i, episode in enumerate(episodes) if episode < self.episodes}:
            key, start_key = jax.random.split(key)
            collector = self._collector.start(start_key, options)
            while running:
                key, roll_key = jax.random.split(key)
                collector, rollout = self._collector.roll(policy, collector, roll_key)
                self.envs.check(collector.env)
                rollout = jax.device_get(rollout)
                if not self.envs.pure and SHOWN_STEPS <= max(running.values()) < limit < math.inf:
                    self._tell_of_long_episode()
                for i in list(running):
                    ends = np.flatnonzero(rollout.done[:-1, i]) + 1
                    for times in np.split(np.arange(_ROLLOUT_STEPS), ends):
                        steps, is_cut = _within(index(rollout, (times, i)), limit - running[i])
                        yield _Piece(episodes[i], steps, is_cut)
                        running[i] += int(simulator_steps(steps).sum())
                        if steps.done[-1]:
                            episodes[i], running[i] = episodes[i] + num_envs, 0
                        if is_cut or episodes[i] >= self.episodes:
                            del running[i]
                            break


def _within(steps: Step, limit: float) -> tuple[Step, bool]:
    """Truncate steps `[T, ...]` of one episode where they reach a limit, unless they end there."""
    last = int(np.searchsorted(np.cumsum(simulator_steps(steps)), limit))
    if last == len(steps.reward) or steps.done[last]:
        return steps, False
    steps = index(steps, slice(last + 1))
    return steps._replace(truncated=np.arange(last + 1) == last), True  # type: ignore[arg-type]


def _joined(pieces: list[Step]) -> Step:
    return jax.tree.map(lambda *xs: np.concatenate(xs), *pieces)


def _require_finite(faults: list[str], step: int) -> None:
    if faults:
        raise NonFiniteError(f"The {faults[0]} became non-finite in the evaluation at step {step}.")
