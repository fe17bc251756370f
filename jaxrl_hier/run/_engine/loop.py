"""The one training loop: collect a rollout, record it, update. It touches no file."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import Agent, PyTree, Step, index
from jaxrl_hier.core._trees import is_under, named_leaves, with_leaves
from jaxrl_hier.envs._vector import VectorEnv
from jaxrl_hier.run._compilation import compile_in_thread, jit_unoptimised
from jaxrl_hier.run._engine.collector import Collector, CollectorState, for_agent, simulator_steps
from jaxrl_hier.run._engine.devices import bytes_of
from jaxrl_hier.run._engine.metrics import MetricAccumulator

_PIECE = 1_000
_SMALL_STATE = 5e8
"""Unoptimised code fills this many bytes in less time than optimising it would take."""


class TrainState(NamedTuple):
    """The part of the state that always lives on the device."""

    learner: PyTree
    metrics: MetricAccumulator
    key: jax.Array
    """Never changes: each cycle folds its own number in."""
    cycle: jax.Array
    cut_steps: jax.Array
    """`[2]`: the steps of action repeats that episodes' ends have cut off, up to the start of the
    last cycle and up to its end."""
    stopping: PyTree = None
    """In a fit, this holds the best model so far."""


class LoopState(NamedTuple):
    train: TrainState
    collector: CollectorState

    @classmethod
    def of_learner(cls, learner: PyTree) -> "LoopState":
        """Return a state that holds a learner alone, whose leaves keep their stored names."""
        nothing: PyTree = None
        return cls(TrainState(learner, nothing, nothing, nothing, nothing), nothing)


class Loop:
    """Advances training by whole cycles of one rollout each.

    The result does not depend on how the cycles are grouped into calls. With JAX environments
    `advance_pure` can be mapped over many seeds at once.
    The learner's `frozen` fields, by dotted name, never change. The agent also learns from any
    `dataset` of steps `[N, 1]`, which is an argument of the compiled code and no part of the state.
    """

    def __init__(
        self, agent: Agent, envs: VectorEnv, frozen: Sequence[str] = (), dataset: Step | None = None
    ) -> None:
        self.agent, self.spec, self.pure = agent, envs.spec, envs.pure
        decisions = agent.schedule.rollout_steps * envs.spec.num_envs
        self.cycle_steps = decisions * envs.spec.action_repeat
        """A cycle takes this many simulator steps, unless an episode ends within a repeat."""
        self._overlaps = agent.schedule.overlap and not self.pure
        self.warmup_cycles = agent.schedule.warmup_steps // decisions + self._overlaps
        """Cycles that end without an update."""
        self._envs, self._frozen, self._dataset = envs, frozen, dataset
        self.data = () if dataset is None else (jax.device_put(agent.prepare_data(dataset)),)  # type: ignore[attr-defined]
        """These are the further arguments of the agent's `update`."""
        # Under jit these are traced once, though their metrics' names are needed beforehand.
        self.record = jax.jit(keeping(frozen, agent.record), inline=True)
        self.update = jax.jit(keeping(frozen, agent.update), inline=True)
        self._init_compiled = jax.jit(self._init_train_state)
        self._init_unoptimised = jit_unoptimised(self._init_compiled)
        self._record_compiled = jax.jit(self._record, donate_argnums=0)
        self._advance_compiled = jax.jit(self.advance_pure, donate_argnums=0)
        self._update_compiled = jax.jit(self._update, donate_argnums=0)
        self._policy_copy = jax.jit(lambda x: jax.tree.map(jnp.copy, agent.policy(x)))
        self._keys = _keys if self.pure else _host_keys
        self._wait_for_compiler: Callable[[], object] = lambda: None

    @functools.cached_property
    def _collector(self) -> Collector:
        length, hold = self.agent.schedule.rollout_steps, self.agent.schedule.noise_hold
        return Collector(self.agent, self._envs, length, greedy=False, hold=hold)

    def shapes(self) -> TrainState:
        """Return the shapes and dtypes of the state, without allocating it."""
        return jax.eval_shape(self._init_compiled, jax.random.PRNGKey(0))

    def steps(self, train: TrainState) -> tuple[jax.Array, jax.Array]:
        """Count the simulator steps taken up to the start of the last cycle, and up to its end."""
        whole = train.cycle * self.cycle_steps
        return whole - self.cycle_steps - train.cut_steps[..., 0], whole - train.cut_steps[..., 1]

    def init(self, key: jax.Array, loaded: Mapping[str, PyTree] | None = None) -> LoopState:
        """Return a new state, whose learner has any `loaded` arrays in place of its own."""
        is_small = bytes_of(self.shapes()) < _SMALL_STATE
        train = (self._init_unoptimised if is_small else self._init_compiled)(key)
        copies = {name: jnp.array(array) for name, array in (loaded or {}).items()}
        learner = self._measure_dataset(with_leaves(train.learner, copies))
        return self.start(train._replace(learner=learner))

    def compile_ahead(self) -> None:
        """Have another core compile the update, while this one steps through the warm-up."""
        if self.pure:
            return
        train, steps = self.shapes(), None
        if not self._overlaps:
            steps = jax.eval_shape(self._example_steps, train.learner, train.key)
        self._wait_for_compiler = compile_in_thread(self._update_compiled, train, steps, self.data)

    def start(self, train: TrainState) -> LoopState:
        """Open a new episode in every environment."""
        return LoopState(train, self._collector.start(self._keys(train.key, train.cycle)[2], {}))

    def advance(self, state: LoopState, cycles: int, *, update: bool) -> LoopState:
        """Run some cycles. The state passed in is donated, and must not be used again."""
        if self.pure:
            return self._advance_compiled(state, cycles, self.data, update=update)
        for latest in self.host_cycles(state, cycles, update=update):
            state = latest
        return state

    def host_cycles(self, state: LoopState, cycles: int, *, update: bool) -> Iterator[LoopState]:
        """Yield the state after each cycle. The last one stays valid if an environment raises."""
        train, collector = state
        if update:
            self._wait_for_compiler()
        if update and self._overlaps:
            yield from self._overlapped_cycles(train, collector, cycles)
            return
        for _ in range(cycles):
            collector, steps = self._collect(train, collector)
            train = self._record_compiled(train, steps)
            if update:
                train = self._update_compiled(train, for_agent(steps, self.spec), self.data)
            yield LoopState(train, collector)

    def check(self, state: LoopState) -> None:
        """On the host, raise if a compiled environment has given a value that must be refused."""
        self._envs.check(state.collector.env)

    def _overlapped_cycles(
        self, train: TrainState, collector: CollectorState, cycles: int
    ) -> Iterator[LoopState]:
        # JAX runs one thread's calls in order, so acting would wait behind a queued update.
        with ThreadPoolExecutor(1) as thread:
            for _ in range(cycles):
                key = self._keys(train.key, train.cycle)[0]
                policy = self._policy_copy(train.learner)
                updated = thread.submit(self._update_compiled, train, None, self.data)
                try:
                    collector, steps = self._collector.roll(policy, collector, key)
                except BaseException:
                    # The state that was yielded before has been donated to the update.
                    yield LoopState(updated.result(), collector)
                    raise
                train = self._record_compiled(updated.result(), steps)
                yield LoopState(train, collector)

    def advance_pure(
        self, state: LoopState, cycles: jax.Array, data: PyTree, *, update: bool | jax.Array
    ) -> LoopState:
        """Do as `advance` does with JAX environments, for a caller that compiles it.

        One program serves the warm-up too, which saves seconds of compiling.
        """

        def cycle(_: jax.Array, state: LoopState) -> LoopState:
            collector, steps = self._collect(*state)
            train, steps = self._record(state.train, steps), for_agent(steps, self.spec)
            train = jax.lax.cond(update, lambda: self._update(train, steps, data), lambda: train)
            return LoopState(train, collector)

        return jax.lax.fori_loop(0, cycles, cycle, state)

    def _collect(self, train: TrainState, collector: CollectorState) -> tuple[CollectorState, Step]:
        key = self._keys(train.key, train.cycle)[0]
        return self._collector.roll(self.agent.policy(train.learner), collector, key)

    def _record(self, train: TrainState, steps: Step) -> TrainState:
        learner, metrics, key, cycle, (_, cut), _ = train
        start, lengths = self.steps(train)[1], simulator_steps(steps)
        steps, taken = for_agent(steps, self.spec), lengths.sum(dtype=np.int32)
        learner, new = self.record(learner, steps)
        metrics = metrics.add_steps(steps, start, lengths).add_metrics(new, start + taken)
        cut_steps = jnp.stack([cut, cut + self.cycle_steps - taken])
        return TrainState(learner, metrics, key, cycle + 1, cut_steps)

    def _update(
        self,
        train: TrainState,
        steps: Step | None,
        data: PyTree,
        update: Callable[..., PyTree] | None = None,
    ) -> TrainState:
        """End the cycle whose `steps` have been recorded, or with None begin the next one."""
        cycle, end = train.cycle - 1, self.steps(train)[1]
        if steps is None:
            cycle, end = train.cycle, end + self.cycle_steps
        key = _keys(train.key, cycle)[1]
        learner, losses = (update or self.update)(train.learner, steps, key, *data)
        return train._replace(learner=learner, metrics=train.metrics.add_metrics(losses, end))

    def _init_train_state(self, key: jax.Array) -> TrainState:
        init_key, run_key = jax.random.split(key)
        learner = self.agent.init(init_key)
        steps = jax.eval_shape(self._example_steps, learner, run_key)
        names = [
            *jax.eval_shape(self.record, learner, steps)[1],
            *jax.eval_shape(self.update, learner, steps, run_key, *self.data)[1],
        ]
        metrics = MetricAccumulator.init(names, self.spec.num_envs)
        return TrainState(learner, metrics, run_key, jnp.int32(0), jnp.zeros(2, jnp.int32))

    def _measure_dataset(self, learner: PyTree) -> PyTree:
        """Show a new learner the dataset, in pieces that bound the memory."""
        measure = getattr(self.agent, "measure_data", None)
        if self._dataset is None or not measure:
            return learner
        step = jax.jit(keeping(self._frozen, lambda *x: (measure(*x), {})), donate_argnums=0)
        for start in range(0, len(self._dataset.reward), _PIECE):
            learner, _ = step(learner, index(self._dataset, slice(start, start + _PIECE)))
        if begin := getattr(self.agent, "start_from_data", None):
            learner, _ = jax.jit(keeping(self._frozen, lambda *x: (begin(*x), {})))(
                learner, *self.data
            )
        return learner

    def _example_steps(self, learner: PyTree, key: jax.Array) -> Step:
        return self._collector.example(self.agent.policy(learner), key)


@jax.jit
def copied(tree: PyTree) -> PyTree:
    """Return a copy that stays valid when the original is donated."""
    return jax.tree.map(jnp.copy, tree)


def keeping(frozen: Sequence[str], method: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Make `record` or `update` give back the frozen fields of the learner as it got them."""

    def call(learner: PyTree, *arguments: PyTree) -> PyTree:
        kept = {name: x for name, x in named_leaves(learner) if is_under(name, frozen)}
        learner, metrics = method(learner, *arguments)
        return with_leaves(learner, kept), metrics

    return call if frozen else method


def _keys(key: jax.Array, cycle: jax.Array) -> tuple[jax.Array, ...]:
    """Return a cycle's keys for its rollout, its update, and a start of new episodes."""
    return tuple(jax.random.split(jax.random.fold_in(key, cycle), 3))


_host_keys = jit_unoptimised(_keys)
