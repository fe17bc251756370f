"""Gymnasium environments that step in subprocesses, and give what they would give in this one."""

import contextlib
import dataclasses
import multiprocessing
import multiprocessing.connection
import multiprocessing.util
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import jax
import numpy as np

from jaxrl_hier._errors import UsageError, WorkerError
from jaxrl_hier.core import EnvSpec, PyTree, zeros
from jaxrl_hier.envs import _processes
from jaxrl_hier.envs._interface import Outcome
from jaxrl_hier.envs._masks import UnexpectedMaskError
from jaxrl_hier.envs._vector import HostVectorEnv, Options

_SECONDS_TO_CLOSE = 5
_SECONDS_TO_LOAD = 60
"""Python and this library may take this long to load, however short the timeout is."""


class WorkerVectorEnv(HostVectorEnv):
    """Spreads the environments over subprocesses, which write their outcomes to shared memory.

    `make` builds one environment, and `example` is another, which is only asked about the task.
    `source` is the module or file that the environment's name has, if any. A worker that takes more
    than `timeout` seconds to answer counts as hung.
    """

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        example: gymnasium.Env,
        spec: EnvSpec,
        *,
        source: str,
        workers: int,
        timeout: float,
    ) -> None:
        super().__init__([example], spec)
        self.spec, self._timeout = spec, timeout
        groups = np.array_split(np.arange(spec.num_envs), min(workers, spec.num_envs))
        self._groups = [slice(int(x[0]), int(x[-1]) + 1) for x in groups]
        memory = [
            multiprocessing.RawArray("B", spec.num_envs * x.nbytes)
            for x in jax.tree.leaves(_blank_outcome(spec))
        ]
        self._shared = _outcomes_in(memory, spec)
        self._processes: dict[Connection, Any] = {}
        # Python would wait for the workers at its exit, if nobody had closed them.
        self._kill = multiprocessing.util.Finalize(
            self, _processes.kill, [self._processes], exitpriority=10
        )
        try:
            for group in self._groups:
                self._processes.update([_processes.start(_Group(memory, group))])
            self._awaited = set(self._processes)
            plain = dataclasses.replace(spec, goal_functions=None, roll_out=None)
            loading = max(timeout, _SECONDS_TO_LOAD)
            self._wait("starting", loading)
            self._ask_all("load", [cloudpickle.dumps((make, plain))], "starting", loading)
            imports = [_processes.script(), source, _processes.registered_ids()]
            self._ask_all("import_code", imports, "importing your code", timeout)
            self._ask_all("open", [], "making its environments", timeout)
        except BaseException:
            self._kill()
            raise

    def step(self, state: Options, action: PyTree, key: jax.Array) -> tuple[Options, Outcome]:
        leaves = [np.asarray(x) for x in jax.tree.leaves(action)]
        own = [[[x[group] for x in leaves]] for group in self._groups]
        self._ask("step", own, "stepping", self._timeout)
        return state, jax.tree.map(np.copy, self._shared)

    def meets_mask_in_info(self) -> bool:
        """Reset one environment, and tell whether its info holds a mask that was not expected."""
        try:
            self._reset({0: 0}, {})
        except UnexpectedMaskError:
            return True
        return False

    def close(self) -> None:
        try:
            for pipe in self._processes:
                with contextlib.suppress(OSError):
                    pipe.send(None)
            deadline = time.monotonic() + _SECONDS_TO_CLOSE
            for process in self._processes.values():
                process.join(max(deadline - time.monotonic(), 0))
        finally:
            self._kill()
            super().close()

    def _reset(self, seeds: Mapping[int, int | None], options: Options) -> PyTree:
        self._ask_all("reset", [dict(seeds), dict(options)], "resetting", self._timeout)
        return jax.tree.map(lambda x: x[list(seeds)], self._shared.obs)

    def _ask_all(self, method: str, arguments: list[Any], doing: str, timeout: float) -> None:
        self._ask(method, [arguments] * len(self._groups), doing, timeout)

    def _ask(self, method: str, arguments: list[list[Any]], doing: str, timeout: float) -> None:
        """Call a method of each worker's `_Group`, with its own arguments, and wait for them."""
        if not self._processes:
            raise WorkerError("The environment's workers have been ended. Start the run again.")
        self._wait(doing, timeout)  # An interrupt may have left answers unread.
        for pipe, own in zip(self._processes, arguments, strict=True):
            with contextlib.suppress(ConnectionError):  # The wait reports a death.
                pipe.send((method, own))
            self._awaited.add(pipe)
        self._wait(doing, timeout)

    def _wait(self, doing: str, timeout: float) -> None:
        """Read the answers that are due. Raise a worker's error, or its death or silence."""
        deadline = time.monotonic() + timeout
        while self._awaited:
            # A dead worker's pipe stays open while a child of its own holds it.
            ready: Any = multiprocessing.connection.wait(self._awaited, min(timeout, 1))
            for pipe in ready or [x for x in self._awaited if not self._processes[x].is_alive()]:
                self._awaited.remove(pipe)
                if error := self._answer(pipe, doing):
                    raise error
            if not ready and time.monotonic() > deadline:
                self._kill()
                raise WorkerError(
                    f"An environment's worker has not answered for {timeout:g} seconds while "
                    f"{doing}, so it was ended. If it is only slow, raise env.worker_timeout."
                )

    def _answer(self, pipe: Connection, doing: str) -> Exception | None:
        with contextlib.suppress(EOFError, ConnectionError):
            if pipe.poll():
                return pipe.recv()
        process = self._processes[pipe]
        process.join(_SECONDS_TO_CLOSE)  # Its status comes a moment later.
        self._kill()
        return WorkerError(
            f"An environment's worker died with exit status {process.exitcode} while {doing}. The "
            "simulator may have crashed, or run out of memory. To see more, set env.workers to 0."
        )


def _blank_outcome(spec: EnvSpec) -> Outcome:
    number, no = np.zeros((), np.float32), np.zeros((), bool)
    info = dict.fromkeys(spec.info_names, number)
    return Outcome(zeros(spec.observation_space), number, no, no, info)


def _outcomes_in(memory: Sequence[Any], spec: EnvSpec) -> Outcome:
    """Return views `[num_envs, ...]` of shared memory, which has a block for each leaf."""
    leaves, structure = jax.tree.flatten(_blank_outcome(spec))
    pairs = zip(memory, leaves, strict=True)
    views = [np.ndarray((spec.num_envs, *x.shape), x.dtype, block) for block, x in pairs]
    return jax.tree.unflatten(structure, views)


class _Group:
    """One worker's environments. The parent calls its methods, in the order in which they stand."""

    def __init__(self, memory: Sequence[Any], rows: slice) -> None:
        self._memory, self._rows = memory, rows
        self._opened = contextlib.ExitStack()

    def load(self, pickled: bytes) -> None:
        self._make, self._spec = pickle.loads(pickled)
        shared = _outcomes_in(self._memory, self._spec)
        self._shared = jax.tree.map(lambda x: x[self._rows], shared)
        self._actions = jax.tree.structure(zeros(self._spec.action_space))

    def import_code(self, script: dict[str, str], source: str, ids: list[bytes]) -> None:
        _processes.import_code(script, source, ids)

    def open(self) -> None:
        try:
            envs = [self._opened.enter_context(self._make()) for _ in self._shared.reward]
        except UsageError as error:
            raise UsageError(
                f"{error}\nThe run made this environment, but a worker cannot. Workers import your "
                "code anew, so define what it needs at the top of a file, or set env.workers to 0."
            ) from None
        self._envs = HostVectorEnv(envs, self._spec)

    def reset(self, seeds: Mapping[int, int | None], options: Options) -> None:
        first, end = self._rows.start, self._rows.stop
        if own := {i - first: seed for i, seed in seeds.items() if first <= i < end}:
            _write(self._shared.obs, list(own), self._envs._reset(own, options))

    def step(self, leaves: list[np.ndarray]) -> None:
        unused_key: Any = None
        _, outcome = self._envs.step({}, jax.tree.unflatten(self._actions, leaves), unused_key)
        _write(self._shared, slice(None), outcome)

    def close(self) -> None:
        self._opened.close()
        vars(self).clear()  # Some simulators complain if they still exist at the exit.


def _write(shared: PyTree, places: list[int] | slice, values: PyTree) -> None:
    for array, value in zip(jax.tree.leaves(shared), jax.tree.leaves(values), strict=True):
        array[places] = value
