"""The states of one or more seeds, advanced as one."""

import math
import time
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_hier.core import PyTree
from jaxrl_hier.core._trees import index
from jaxrl_hier.run._engine.loop import Loop, LoopState
from jaxrl_hier.run._engine.metrics import MetricAccumulator

_CHUNK_SECONDS = 0.5  # how often the host looks in, and so how soon a signal is answered


class Seeds:
    """Stacks several seeds for `vmap`, and shards them over as many devices as divide their count.

    Attributes:
        state: with a leading axis of seeds, unless there is only one.
        step: the step at the last `check`.
    """

    def __init__(self, loop: Loop, states: Sequence[LoopState], step: int) -> None:
        self._loop, self._count, self.state = loop, len(states), states[0]
        self.step = step
        self._warmup_end = loop.warmup_cycles * loop.cycle_steps
        if self._count > 1:
            devices = jax.local_devices()
            used = max(n for n in range(1, len(devices) + 1) if self._count % n == 0)
            shared = NamedSharding(Mesh(np.array(devices[:used]), "seed"), PartitionSpec("seed"))
            self.state = jax.tree.map(lambda *xs: jax.device_put(jnp.stack(xs), shared), *states)
            self._advance_all = jax.jit(self._under_vmap, donate_argnums=0, out_shardings=shared)

    def begins_updates(self) -> bool:
        """Tell whether the next cycle is the first with an update."""
        return self.step == self._warmup_end

    def advance(self, chunk: int, stops: Sequence[float]) -> tuple[int, list[MetricAccumulator]]:
        """Run up to `chunk` cycles, until the next of some steps, and `check` the result.

        Returns the size for the next chunk, and the `metrics`.
        """
        stop = min(stop for stop in (*stops, self._warmup_end) if stop > self.step)
        cycles = min(chunk, math.ceil((stop - self.step) / self._loop.cycle_steps))
        began = time.monotonic()
        self._run_cycles(cycles, update=self.step >= self._warmup_end)
        metrics = self.check()
        return max(int(cycles * _CHUNK_SECONDS / (time.monotonic() - began)), 1), metrics

    def check(self) -> list[MetricAccumulator]:
        """Raise if the state is not sound. Otherwise note its step, and return the `metrics`."""
        self._loop.check(self.state)
        all_metrics = self.metrics()
        for metrics in all_metrics:
            metrics.check()
        self.step = int(jax.device_get(self.state.train.cycle).max()) * self._loop.cycle_steps
        return all_metrics

    def metrics(self) -> list[MetricAccumulator]:
        """Return each seed's metrics, on the host."""
        return list(self.each(jax.device_get(self.state.train.metrics)))

    def clear_metrics(self) -> None:
        train = self.state.train
        self.state = self.state._replace(train=train._replace(metrics=train.metrics.cleared()))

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
