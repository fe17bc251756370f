"""One run while it trains: where it starts from, its rows of metrics and its checkpoints."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import jax

from jaxrl_hier._errors import require
from jaxrl_hier.core import EnvSpec, PyTree
from jaxrl_hier.run._config.schema import RunConfig
from jaxrl_hier.run._engine.devices import is_first_host
from jaxrl_hier.run._engine.evaluator import Evaluator, evaluation_key
from jaxrl_hier.run._engine.loop import Loop, LoopState, copied
from jaxrl_hier.run._engine.metrics import Diagnosis, MetricAccumulator
from jaxrl_hier.run._engine.policy import Policy
from jaxrl_hier.run._storage.checkpoints import Checkpoints, Score, score_of
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._storage.logs import MetricsLog, Row, read_rows


class LiveRun:
    """A run while it trains. A callback `(folder, row, run)` gets one as its third argument.

    Attributes:
        step: the step of the row.
        config: the run's settings.
        agent: the agent.
    """

    def __init__(
        self, run: "Run", agent: Any, spec: EnvSpec, learner: Callable[[], PyTree]
    ) -> None:
        self.step, self.config, self.agent = run.step, run.config, agent
        self._run, self._spec, self._learner = run, spec, learner

    @functools.cached_property
    def state(self) -> PyTree:
        """This copy of the agent's learner stays valid. Ask for it before the callback returns."""
        return copied(self._present_learner())

    def policy(self, *, greedy: bool = True, seed: int = 0) -> Policy:
        """Return the present policy, which stays valid. Call this before the callback returns."""
        params = copied(self.agent.policy(self._present_learner()))
        return Policy(self.agent, params, self._spec, greedy=greedy, seed=seed)

    def stop(self) -> None:
        """Have this run save, draw its pictures and return. It can be resumed."""
        self._run.is_stopped = True

    def _present_learner(self) -> PyTree:
        require(
            self._run.live is self,
            f"The run has left step {self.step}. Take its state or policy within the callback.",
        )
        return self._learner()


Callback = Callable[[Path, Row], object] | Callable[[Path, Row, LiveRun], object]


def _needs_run(callback: Callback) -> bool:
    """Tell whether a callback cannot be called with the folder and the row alone."""
    try:
        inspect.signature(callback).bind("folder", "row")
    except TypeError:
        return True
    except ValueError:  # a function written in C may have no signature
        pass
    return False


class Run:
    """Starts from the last checkpoint, if there is one. Of several hosts, only the first writes.

    Attributes:
        step: the step that the run has reached.
        cycle: the number of rollouts that it had collected when it was opened.
        seconds: how long it had trained when it was opened.
        is_stopped: whether the callback has asked to stop.
        live: what the callback holds, while it is being called.
    """

    def __init__(
        self,
        path: Path,
        config: RunConfig,
        loop: Loop,
        callback: Callback | None,
        loaded: dict[str, PyTree],
    ) -> None:
        self.path, self.config, self._loop, self._callback = path, config, loop, callback
        self._checkpoints = Checkpoints(path)
        self._log: MetricsLog | None = None
        self.step, self.seconds, self._state = self._open(loaded)
        self.cycle = int(self._state.train.cycle)
        self.is_stopped = False
        self.live: LiveRun | None = None
        self.diagnosis = Diagnosis(f"In {path}: ", is_pretrained=bool(config.init_from))
        if is_first_host():
            self._checkpoints.tidy(self.step)
            self._best_score = self._checkpoints.best_score()

    def take_state(self) -> LoopState:
        """Return the state at which the run opened, and drop the reference to free its memory."""
        state, self._state = self._state, None
        return state

    @contextlib.contextmanager
    def training(self, metrics: MetricAccumulator) -> Iterator[None]:
        """Keep the log open. Only meanwhile are rows and checkpoints written."""
        with contextlib.ExitStack() as stack:
            if is_first_host():
                is_whole = RunFolder(self.path).check_log()
                self._log = MetricsLog(self.path, self.step, is_whole=is_whole)
                stack.callback(self._log.close)
                self.diagnosis.recall(self._loop.agent, read_rows(self.path), metrics, self.step)
            yield

    def evaluate(self, evaluator: Evaluator, policy: PyTree, *, has_success: bool) -> Row:
        key = evaluation_key(self.config.seed, during_training=True)
        key = jax.random.fold_in(key, self.step)
        scores = evaluator(policy, key, self.step, has_success=has_success)
        by_target = scores.pop("success_by_target", {})
        scores |= {f"success_by_target/{name}": rate for name, rate in by_target.items()}
        return {f"eval/{name}": float(score) for name, score in scores.items()}

    def lacks_row(self) -> bool:
        """Tell whether this host keeps the log, and that has no row for the present step."""
        return self._log is not None and self._log.step < self.step

    def write(self, seconds: float, metrics: Row) -> Row | None:
        """Log a row and return it, unless the step has one already."""
        if not (self._log and self.lacks_row()):
            return None
        row = {"step": self.step, "seconds": seconds, **metrics}
        self._log.write(row)
        return row

    def call_back(self, row: Row, learner: Callable[[], PyTree]) -> None:
        """Show a logged row to the agent's `diagnose` and to the callback."""
        self.diagnosis.check_row(self._loop.agent, row)
        if callback := cast(Any, self._callback):
            self.live = LiveRun(self, self._loop.agent, self._loop.spec, learner)
            try:
                callback(self.path, row, *[self.live] if _needs_run(callback) else [])
            finally:
                self.live = None

    def keep_if_best(self, seconds: float, row: Row, learner: Callable[[], PyTree]) -> None:
        """Keep the learner if the row is about to be logged, and has the best evaluation yet."""
        score = score_of(row) if self.lacks_row() else None
        if score and (self._best_score is None or score > self._best_score):
            self.keep(seconds, learner(), score)
            self._best_score = score

    def keep(self, seconds: float, learner: PyTree, score: Score | None = None) -> None:
        """Write a snapshot, or with a `score` the new best."""
        if self._log:
            policy = self._loop.agent.policy(learner)
            self._checkpoints.keep(self.step, seconds, learner, policy, score)

    def save(self, seconds: float, state: LoopState) -> None:
        policy = self._loop.agent.policy(state.train.learner)
        state = state if self._loop.pure else state._replace(collector=None)  # type: ignore[arg-type]
        if self._log:
            self._log.sync()
            parts = {"state": state, "policy": policy}
            self._checkpoints.save(self.step, seconds, parts, self._log.summary)

    def _open(self, loaded: dict[str, PyTree]) -> tuple[int, float, PyTree]:
        loop, began = self._loop, time.monotonic()
        if not self._checkpoints.steps():
            self._checkpoints.require_none_lost(first_step=loop.cycle_steps)
            state = loop.init(jax.random.PRNGKey(self.config.seed), loaded)
            return 0, time.monotonic() - began, state
        train = loop.shapes()
        shapes = jax.eval_shape(loop.start, train) if loop.pure else (train, None)
        step, seconds, state = self._checkpoints.restore("state", LoopState(*shapes))
        return step, seconds, state if loop.pure else loop.start(state.train)
