"""Gymnasium environments that step in subprocesses, and give what they would give in this one."""

import contextlib
import dataclasses
import functools
import multiprocessing
import multiprocessing.connection
import multiprocessing.util
import os
import signal
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.vector.async_vector_env import AsyncState

from jaxrl_hier._errors import UsageError, WorkerError
from jaxrl_hier.core import EnvSpec, PyTree, zeros
from jaxrl_hier.envs._interface import Outcome
from jaxrl_hier.envs._vector import HostVectorEnv, Options

_SECONDS_TO_CLOSE = 5


class WorkerVectorEnv(HostVectorEnv):
    """Shares out the copies over Gymnasium's `AsyncVectorEnv`, each of whose workers steps a few.

    `make` builds one copy, and `example` is another, which is only asked about the task. A worker
    that takes more than `timeout` seconds to answer counts as hung.
    """

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        example: gymnasium.Env,
        spec: EnvSpec,
        *,
        workers: int,
        timeout: float,
    ) -> None:
        super().__init__([example], spec)
        self.spec, self._timeout = spec, timeout
        groups = np.array_split(np.arange(spec.num_envs), min(workers, spec.num_envs))
        self._layout = _Layout(spec, len(groups[0]))
        self._copies = np.array([np.resize(group, len(groups[0])) for group in groups])
        self._is_real = np.arange(len(groups[0])) < np.array([len(x) for x in groups])[:, None]
        plain = dataclasses.replace(spec, goal_functions=None, simulate=None)
        makers: list[Any] = [
            functools.partial(_Group, make, plain, x.tolist(), self._layout) for x in groups
        ]
        self._pool: Any = None
        with self._watching():
            self._pool = AsyncVectorEnv(
                makers,
                copy=False,
                context="spawn",
                daemon=False,
                autoreset_mode=AutoresetMode.DISABLED,
            )
        # Python would wait for the workers at its exit, if nobody had closed them.
        multiprocessing.util.Finalize(self, _kill_all, [self._pool], exitpriority=10)

    def step(self, state: Options, action: PyTree, key: jax.Array) -> tuple[Options, Outcome]:
        with self._watching():
            self._pool.step_async(tuple(x[self._copies] for x in jax.tree.leaves(action)))
            shared, *_, info = self._pool.step_wait(self._timeout)
        return state, self._read(shared, info)

    def close(self) -> None:
        super().close()
        if self._pool is not None and not self._pool.closed:
            for pipe in self._pool.parent_pipes:
                with contextlib.suppress(OSError):
                    pipe.send(("close", None))
            for process in self._pool.processes:
                process.join(_SECONDS_TO_CLOSE)
            _kill_all(self._pool)

    def _reset(self, seeds: Mapping[int, int | None], options: Options) -> PyTree:
        with self._watching():
            self._pool.reset_async(options={"seeds": dict(seeds), "options": dict(options)})
            shared, info = self._pool.reset_wait(self._timeout)
        return jax.tree.map(lambda x: x[list(seeds)], self._read(shared, info).obs)

    def _read(self, shared: tuple[np.ndarray, ...], info: dict[str, Any]) -> Outcome:
        """Return what the workers have written, or raise the first one's error."""
        if "error" in info:
            is_users_mistake, text = info["error"][info["_error"].argmax()]
            raise (
                UsageError(text)
                if is_users_mistake
                else WorkerError(f"An environment's worker failed.\n{text}")
            )
        return self._layout.unpack([x[self._is_real] for x in shared])

    @contextlib.contextmanager
    def _watching(self) -> Any:
        """Turn the death or the silence of a worker into an error, and end all the workers."""
        try:
            yield
        except multiprocessing.TimeoutError:
            _kill_all(self._pool)
            raise WorkerError(
                f"An environment's worker has not answered for {self._timeout:g} seconds, so it "
                "was ended. If the simulator is only slow, raise env.worker_timeout."
            ) from None
        except (EOFError, ConnectionError):
            processes = self._pool.processes if self._pool is not None else []
            by_sentinel = {x.sentinel: x for x in processes}
            for ended in multiprocessing.connection.wait(by_sentinel, bool(processes)):
                by_sentinel[ended].join(_SECONDS_TO_CLOSE)  # Its status comes a moment later.
            codes = [x.exitcode for x in processes if x.exitcode]
            _kill_all(self._pool)
            status = f" with exit status {codes[0]}" if codes else ""
            raise WorkerError(
                f"An environment's worker died{status}. The simulator may have crashed, or run "
                "out of memory. To see more, set env.workers to 0."
            ) from None


def _kill_all(pool: Any) -> None:
    if pool is not None and not pool.closed:
        for process in pool.processes:
            process.kill()
        pool._state = AsyncState.DEFAULT  # No answer is awaited any more.
        pool.close(terminate=True)


class _Layout:
    """How a worker's `Outcome` for `count` copies lies in shared memory: as rows of bytes."""

    def __init__(self, spec: EnvSpec, count: int) -> None:
        number, no = np.zeros((), np.float32), np.zeros((), bool)
        info = dict.fromkeys(("success", *spec.signals), number)
        self.example, self.count = (
            Outcome(zeros(spec.observation_space), number, no, no, info),
            count,
        )
        self._leaves = jax.tree.leaves(self.example)

    def space(self) -> spaces.Tuple:
        return spaces.Tuple(
            spaces.Box(0, 255, (self.count, x.nbytes), np.uint8) for x in self._leaves
        )

    def blank(self) -> tuple[np.ndarray, ...]:
        return tuple(np.zeros((self.count, x.nbytes), np.uint8) for x in self._leaves)

    def write(self, rows: tuple[np.ndarray, ...], places: list[int], tree: PyTree) -> None:
        """Put in an `Outcome` or, since it comes first, only an observation."""
        for row, x in zip(rows, jax.tree.leaves(tree), strict=False):
            row[places] = np.ascontiguousarray(x).reshape(len(places), -1).view(np.uint8)

    def unpack(self, rows: list[np.ndarray]) -> Outcome:
        pairs = zip(rows, self._leaves, strict=True)
        arrays = [row.view(x.dtype).reshape(len(row), *x.shape) for row, x in pairs]
        return jax.tree.unflatten(jax.tree.structure(self.example), arrays)


class _Group(gymnasium.Env):
    """The copies of one worker. It opens them on first use, as Gymnasium also makes one here."""

    def __init__(
        self, make: Callable[[], gymnasium.Env], spec: EnvSpec, copies: list[int], layout: _Layout
    ) -> None:
        self._make, self._spec, self._copies, self._layout = make, spec, copies, layout
        leaves, self._structure = jax.tree.flatten(zeros(spec.action_space))
        self.observation_space = layout.space()
        self.action_space = spaces.Tuple(
            spaces.Box(-1, 1, (layout.count, *x.shape)) for x in leaves
        )
        self._envs: HostVectorEnv | None = None
        self._rows = layout.blank()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        def reset() -> None:
            if self._envs is None:
                _leave_signals_to_parent()
                jax.config.update("jax_platforms", "cpu")  # The accelerator is the learner's.
                self._envs = HostVectorEnv([self._make() for _ in self._copies], self._spec)
            given = options["seeds"]
            seeds = {i: given[copy] for i, copy in enumerate(self._copies) if copy in given}
            if seeds:
                self._layout.write(
                    self._rows, list(seeds), self._envs._reset(seeds, options["options"])
                )

        return self._rows, _error_of(reset)

    def step(self, action: Any) -> Any:
        def step() -> None:
            assert self._envs is not None
            count, key = len(self._copies), np.zeros(2, np.uint32)
            own = jax.tree.unflatten(self._structure, [x[:count] for x in action])
            self._layout.write(self._rows, list(range(count)), self._envs.step({}, own, key)[1])  # type: ignore[arg-type]

        return self._rows, 0.0, False, False, _error_of(step)

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()
            self._envs = None


def _error_of(work: Callable[[], None]) -> dict[str, Any]:
    """Do some work, and return an info that tells the parent of any exception."""
    try:
        work()
    except UsageError as error:
        return {"error": (True, str(error))}
    except Exception:  # Users' code may raise anything.
        return {"error": (False, traceback.format_exc().rstrip())}
    return {}


def _leave_signals_to_parent() -> None:
    """Outlive a signal to the whole group, so that the parent can save, but never the parent."""
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
