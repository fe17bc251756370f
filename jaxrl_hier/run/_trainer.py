"""Drives the loop in a run folder: chunks of training, rows of metrics, checkpoints."""

import contextlib
import math
import sys
import time
from pathlib import Path

import jax
from tqdm.auto import tqdm

from jaxrl_hier.core import PyTree
from jaxrl_hier.run._checkpoints import Checkpoints
from jaxrl_hier.run._config import RunConfig
from jaxrl_hier.run._evaluation import Evaluator, evaluation_key
from jaxrl_hier.run._loop import Loop, LoopState
from jaxrl_hier.run._metrics import MetricsLog, Row
from jaxrl_hier.run._signals import deferred_signals

_CHUNK_SECONDS = 0.5  # how often the host looks in, and so how soon a signal is answered
_SAVE_SHARE = 0.05
_SHOWN = {"eval/return_mean": "return", "eval/success": "success"}


class Trainer:
    """Takes a run from its last checkpoint, or from nothing, to its last step."""

    def __init__(
        self, run: Path, config: RunConfig, loop: Loop, evaluator: Evaluator | None
    ) -> None:
        self._run, self._config, self._loop, self._evaluator = run, config, loop, evaluator
        self._checkpoints = Checkpoints(run)
        self._last_step = math.ceil(config.steps / loop.cycle_steps) * loop.cycle_steps
        self._warmup_end = loop.warmup_cycles * loop.cycle_steps
        self._began = self._save_due = time.monotonic()
        self._step = 0
        self._state = self._restore() if self._checkpoints.steps() else self._begin()
        self._checkpoints.tidy(self._step)

    @property
    def policy(self) -> PyTree:
        return self._loop.agent.policy(self._state.learning.learner)

    def finish(self, *, progress: bool) -> None:
        """Train on. A signal ends this early, by an exception, after a checkpoint."""
        with (
            deferred_signals() as signals,
            contextlib.closing(MetricsLog(self._run, self._step)) as log,
            tqdm(
                total=self._last_step,
                initial=self._step,
                unit=" steps",
                unit_scale=True,
                mininterval=0.2 if sys.stderr.isatty() else 2,
                miniters=1,
                smoothing=0.05,
                dynamic_ncols=True,
                disable=not progress,
            ) as bar,
        ):
            chunk, stopping = 0, False
            while self._step < self._last_step and not stopping:
                if compiling := not chunk or self._step == self._warmup_end:
                    bar.set_description_str("compiling")
                chunk = self._advance(1 if compiling else chunk)
                if compiling:
                    bar.set_description_str("", refresh=False)
                    bar.unpause()  # keeps the wait out of the rate and the time left
                bar.update(self._step - bar.n)
                if self._is_due(self._config.log_every) or self._is_due(self._config.eval.every):
                    log.write(row := self._row())
                    if shown := {short: row[name] for name, short in _SHOWN.items() if name in row}:
                        bar.set_postfix(shown)
                stopping = bool(signals)
                if stopping or self._step == self._last_step or time.monotonic() >= self._save_due:
                    log.sync()
                    self._save()

    def _begin(self) -> LoopState:
        return self._loop.init(jax.random.PRNGKey(self._config.seed))

    def _restore(self) -> LoopState:
        learning = self._loop.shapes()
        shapes = jax.eval_shape(self._loop.start, learning) if self._loop.pure else (learning, None)
        self._step, seconds, state = self._checkpoints.restore("state", LoopState(*shapes))
        self._began -= seconds
        self._save_due += self._config.checkpoint_seconds
        return state if self._loop.pure else self._loop.start(state.learning)

    def _advance(self, chunk: int) -> int:
        """Run up to `chunk` cycles, but not past a row. Return the size for the next chunk."""
        loop, config, step = self._loop, self._config, self._step
        periods = (config.log_every, config.eval.every)
        stops = [self._last_step, self._warmup_end, *((step // p + 1) * p for p in periods if p)]
        stop = min(stop for stop in stops if stop > step)
        cycles = min(chunk, math.ceil((stop - step) / loop.cycle_steps))

        began = time.monotonic()
        self._state = loop.advance(self._state, cycles, update=step >= self._warmup_end)
        self._state.learning.tally.check()
        self._step += cycles * loop.cycle_steps
        return max(int(cycles * _CHUNK_SECONDS / (time.monotonic() - began)), 1)

    def _is_due(self, period: int) -> bool:
        """Tell whether the last cycle ended the run, or passed a multiple of the period."""
        passed = period > 0 and self._step % period < self._loop.cycle_steps
        return passed or self._step == self._last_step

    def _row(self) -> Row:
        learning = self._state.learning
        tally, row = learning.tally.drain()
        self._state = self._state._replace(learning=learning._replace(tally=tally))
        if self._evaluator and self._is_due(self._config.eval.every):
            key = evaluation_key(self._config.seed, during_training=True)
            scores = self._evaluator(self.policy, jax.random.fold_in(key, self._step), self._step)
            by_target = scores.pop("success_by_target", {})
            row |= {f"eval/{name}": score for name, score in scores.items()}
            row |= {f"eval/success_by_target/{name}": rate for name, rate in by_target.items()}
        return {"step": self._step, "seconds": round(time.monotonic() - self._began, 3), **row}

    def _save(self) -> None:
        began = time.monotonic()
        state = self._state if self._loop.pure else self._state._replace(actors=None)  # type: ignore[arg-type]
        parts = {"state": state, "policy": self.policy}
        self._checkpoints.save(self._step, began - self._began, parts)
        cost = time.monotonic() - began
        self._save_due = began + max(self._config.checkpoint_seconds, cost / _SAVE_SHARE)
