"""The states of one or more seeds, advanced as one."""

import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_hier.core import PyTree
from jaxrl_hier.core._trees import index, select
from jaxrl_hier.run._engine.loop import Loop, LoopState
from jaxrl_hier.run._engine.metrics import MetricAccumulator

_CHUNK_SECONDS = 0.5  # how often the host looks in, and so how soon a signal is answered


class Seeds:
    """Stacks several seeds for `vmap`, and shards them over as many devices as divide their count.

    They have all run the same number of cycles. Where an episode's end cuts an action repeat short,
    their steps differ.

    Attributes:
        state: with a leading axis of seeds, unless there is only one.
        cycle: the number of cycles at the last `check`.
        steps: each seed's step at that time.
        earlier_steps: each seed's step one cycle before.
    """

    def __init__(self, loop: Loop, states: Sequence[LoopState]) -> None:
        self._loop, self._count, self.state = loop, len(states), states[0]
        if self._count > 1:
            devices = jax.local_devices()
            used = max(n for n in range(1, len(devices) + 1) if self._count % n == 0)
            shared = NamedSharding(Mesh(np.array(devices[:used]), "seed"), PartitionSpec("seed"))
            self.state = jax.tree.map(lambda *xs: jax.device_put(jnp.stack(xs), shared), *states)
            self._advance_all = jax.jit(self._under_vmap, donate_argnums=0, out_shardings=shared)
        self._note_steps()

    def begins_updates(self) -> bool:
        """Tell whether the next cycle is the first with an update."""
        return self.cycle == self._loop.warmup_cycles

    def advance(
        self, chunk: int, stops: Mapping[int, float]
    ) -> tuple[int, list[MetricAccumulator]]:
        """Run up to `chunk` cycles, until a seed reaches its stop, and `check` the result.

        The `stops` are steps, by the places of the seeds that still count. Returns the size for the
        next chunk, and the `metrics`.
        """
        fewest = min(stop - self.steps[place] for place, stop in stops.items())
        cycles = min(chunk, math.ceil(fewest / self._loop.cycle_steps))
        warmup = self._loop.warmup_cycles - self.cycle
        cycles, began = min(cycles, warmup) if warmup > 0 else cycles, time.monotonic()
        self._run_cycles(cycles, update=warmup <= 0)
        metrics = self.check(stops)
        return max(int(cycles * _CHUNK_SECONDS / (time.monotonic() - began)), 1), metrics

    def check(self, places: Iterable[int] = (0,)) -> list[MetricAccumulator]:
        """Raise if these seeds are not sound. Otherwise note the steps and return the `metrics`."""
        self._loop.check(self.state)
        all_metrics = self.metrics()
        for place in places:
            all_metrics[place].check()
        self._note_steps()
        return all_metrics

    def metrics(self) -> list[MetricAccumulator]:
        """Return each seed's metrics, on the host."""
        return list(self.each(jax.device_get(self.state.train.metrics)))

    def clear_metrics(self, places: Collection[int] = (0,)) -> None:
        train = self.state.train
        metrics = train.metrics.cleared()
        if not places:
            return
        if len(places) < self._count:
            is_cleared = jnp.array([place in places for place in range(self._count)])
            metrics = select(is_cleared, metrics, train.metrics)
        self.state = self.state._replace(train=train._replace(metrics=metrics))

    def each(self, tree: PyTree) -> Iterator[PyTree]:
        """Yield each seed's slice of a part of the state. With several seeds it comes as NumPy."""
        return (self.of_seed(tree, i) for i in range(self._count))

    def of_seed(self, tree: PyTree, place: int) -> PyTree:
        return tree if self._count == 1 else jax.device_get(index(tree, place))

    def learner(self, place: int) -> PyTree:
        return self.of_seed(self.state.train.learner, place)

    def policies(self) -> Iterator[PyTree]:
        policy = self._loop.agent.policy
        policy = policy if self._count == 1 else jax.vmap(policy)
        return self.each(policy(self.state.train.learner))

    def _note_steps(self) -> None:
        counts = jax.device_get(self.state.train._replace(learner=None, metrics=None))  # type: ignore[arg-type]
        self.cycle = int(counts.cycle.max())
        self.earlier_steps, self.steps = (np.ravel(x).tolist() for x in self._loop.steps(counts))

    def _run_cycles(self, cycles: int, *, update: bool) -> None:
        """If a host environment raises, the last whole cycle's state stays."""
        if not self._loop.pure:
            for state in self._loop.host_cycles(self.state, cycles, update=update):
                self.state = state
        elif self._count == 1:
            self.state = self._loop.advance(self.state, cycles, update=update)
        else:
            self.state = self._advance_all(self.state, cycles, self._loop.data, update=update)

    def _under_vmap(
        self, state: LoopState, cycles: jax.Array, data: PyTree, *, update: jax.Array
    ) -> LoopState:
        return jax.vmap(lambda x: self._loop.advance_pure(x, cycles, data, update=update))(state)
