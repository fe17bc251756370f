"""The training loop with no collector: first the model, until it is at its best, then the rest."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import Agent, EnvSpec, PyTree, Step
from jaxrl_hier.core._trees import is_under, named_leaves, with_leaves
from jaxrl_hier.run._engine.loop import Loop, LoopState, TrainState, copied, keeping
from jaxrl_hier.run._engine.metrics import MetricAccumulator
from jaxrl_hier.run._fitting.validation import Validator

MODEL, ERROR = "world_model", "validation/error"
_OF_THE_POLICY = ("actor", "critic", "prior")
_AVERAGING = 0.1
"""After each cycle, the average of the model's parameters moves this far toward them."""
_CYCLES_BETWEEN_SCORES, _PATIENCE = 4, 25


@dataclasses.dataclass
class NoEnvs:
    """Stands where the environments would, and only describes them."""

    spec: EnvSpec
    pure, masks = False, None


class Stopping(NamedTuple):
    """The model's averaged arrays by name, now and at their lowest held-out error."""

    average: dict[str, jax.Array]
    best: dict[str, jax.Array]
    least_error: jax.Array
    scores_since: jax.Array
    is_over: jax.Array


class FitLoop(Loop):
    """A cycle is one `update`, and a step is a decision's worth of it. Seeds take turns.

    An agent with a `validator` trains its model alone for up to `model_steps`. What is scored and
    kept is an average of its recent parameters, which does what a falling learning rate would.
    Then it trains the rest, if the data `has_rewards`. `build` makes it with more parts frozen.
    """

    def __init__(
        self,
        build: Callable[[Sequence[str]], Agent],
        spec: EnvSpec,
        frozen: Sequence[str],
        dataset: Step,
        validator: Validator | None,
        *,
        model_steps: int,
        has_rewards: bool,
    ) -> None:
        agent: PyTree = build(())
        super().__init__(agent, NoEnvs(spec), frozen, dataset)  # type: ignore[arg-type]
        self.cycle_steps, self.warmup_cycles = self.cycle_steps // spec.action_repeat, 0
        self.errors = validator.scorer(agent.dynamics) if validator else None
        self._model_steps, self._fields = (
            model_steps,
            agent.parts[MODEL].fields if validator else (),
        )
        phases: list[tuple[str, ...]] = [()]
        if validator:
            self._spread = validator.spread(agent.dynamics(None).space)
            phases = [_OF_THE_POLICY, (MODEL,) if has_rewards else (MODEL, *_OF_THE_POLICY)]
        self._updates = [jax.jit(keeping(frozen, build(x).update), inline=True) for x in phases]
        self._cycle = jax.jit(self._fit, static_argnames="phase", donate_argnums=0)

    def start(self, train: TrainState) -> LoopState:
        return LoopState(train, None)  # type: ignore[arg-type]

    def check(self, state: LoopState) -> None:
        pass

    def host_cycles(self, state: LoopState, cycles: int, *, update: bool) -> Iterator[LoopState]:
        train = state.train
        for _ in range(cycles):
            phase = int(train.stopping is not None and bool(train.stopping.is_over))
            train = self._cycle(train, self.data, phase=phase)
            if train.stopping and not phase:
                train = self._judged(train)
            yield self.start(train)

    def _fit(self, train: TrainState, data: PyTree, *, phase: int) -> TrainState:
        train = self._update(train, None, data, self._updates[phase])
        if train.stopping and not phase:
            share = jnp.maximum(_AVERAGING, 3 / (train.cycle + 3))

            def averaged(old: jax.Array, new: jax.Array) -> jax.Array:
                is_float = jnp.issubdtype(new.dtype, jnp.floating)
                return old + share * (new - old) if is_float else new

            average = jax.tree.map(averaged, train.stopping.average, self._model(train.learner))
            train = train._replace(stopping=train.stopping._replace(average=average))
        return train._replace(cycle=train.cycle + 1)

    def _judged(self, train: TrainState) -> TrainState:
        """Score the model if that is due. If it is to stop, put the best in its place."""
        stopping, cycle = train.stopping, int(train.cycle)
        is_last = cycle * self.cycle_steps >= self._model_steps
        if not self.errors or (cycle % _CYCLES_BETWEEN_SCORES and not is_last):
            return train
        policy = self.agent.policy(with_leaves(train.learner, stopping.average))
        # The median shows what is learned of the usual steps, where rare collisions would hide it.
        errors = np.sqrt(self.errors(policy) * self.errors(policy, median=True))
        varying = self._spread > 0
        # In a geometric mean, no column or horizon that cannot be predicted drowns the others.
        error = jnp.float32(
            np.exp(np.log(errors[:, varying] / self._spread[varying] + 1e-6).mean())
        )
        stopping = stopping._replace(scores_since=stopping.scores_since + 1)
        if error < stopping.least_error:
            best = copied(stopping.average)
            stopping = stopping._replace(best=best, least_error=error, scores_since=jnp.int32(0))
        metrics = train.metrics.add_metrics({ERROR: error}, self.steps(train)[1])
        if is_last or stopping.scores_since >= _PATIENCE:
            train = train._replace(learner=with_leaves(train.learner, copied(stopping.best)))
            stopping = stopping._replace(is_over=jnp.array(True))
        return train._replace(metrics=metrics, stopping=stopping)

    def _model(self, learner: PyTree) -> dict[str, jax.Array]:
        return {name: x for name, x in named_leaves(learner) if is_under(name, self._fields)}

    def _init_train_state(self, key: jax.Array) -> TrainState:
        init_key, run_key = jax.random.split(key)
        learner, stopping = self.agent.init(init_key), None
        names = {
            x for f in self._updates for x in jax.eval_shape(f, learner, None, key, *self.data)[1]
        }
        if self.errors:
            model, names = self._model(learner), names | {ERROR}
            stopping = Stopping(model, model, jnp.float32(np.inf), jnp.int32(0), jnp.array(False))
        metrics = MetricAccumulator.init(sorted(names), self.spec.num_envs)
        return TrainState(
            learner, metrics, run_key, jnp.int32(0), jnp.zeros(2, jnp.int32), stopping
        )
