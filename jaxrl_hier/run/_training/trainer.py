"""Drives the loop: chunks of training, and between them rows of metrics and checkpoints."""

import contextlib
import functools
import math
import sys
import time
import warnings
from collections.abc import Sequence

from tqdm import tqdm

from jaxrl_hier._errors import NonFiniteError, UsageError
from jaxrl_hier.core import PyTree
from jaxrl_hier.run._engine.devices import is_first_host, largest_of_all_hosts
from jaxrl_hier.run._engine.evaluator import Evaluator
from jaxrl_hier.run._engine.loop import Loop
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._training.run import Run
from jaxrl_hier.run._training.seeds import Seeds
from jaxrl_hier.run._training.signals import TIME_OUT_SIGNALS, deferred_signals, is_impatient

_SAVE_SHARE = 0.05
_SHOWN = {"eval/return_mean": "return", "eval/success": "success"}


class Trainer:
    """Trains runs to their last step. They differ only in their seed, and are at the same step."""

    def __init__(self, runs: Sequence[Run], loop: Loop, evaluator: Evaluator | None) -> None:
        self._runs, self._loop, self._evaluator = runs, loop, evaluator
        self._config, self._step = runs[0].config, runs[0].step
        self._last_step = math.ceil(self._config.steps / loop.cycle_steps) * loop.cycle_steps
        self._save_due = time.monotonic() + bool(self._step) * self._config.checkpoint_seconds
        self._seeds = Seeds(loop, [run.take_state() for run in runs], self._step)
        self._last_policies: dict[Run, PyTree] = {}
        self._saved_step = self._step
        self._began = time.monotonic() - max(run.seconds for run in runs)

    def finish(self, *, progress: bool) -> list[PyTree]:
        """Return the last policies. A signal or an exception ends this after a checkpoint."""
        runs, warmup = self._runs, self._loop.warmup_cycles * self._loop.cycle_steps
        if self._step < self._last_step <= warmup:
            warnings.warn(
                f"The run ends within its warm-up of {warmup:,} steps, so it makes no update. "
                "Raise steps, or shorten the agent's warm-up.",
                stacklevel=2,
            )
        with contextlib.ExitStack() as stack:
            for run, metrics in zip(runs, self._seeds.metrics(), strict=True):
                stack.enter_context(run.training(metrics))
            bar = stack.enter_context(self._progress_bar(shown=progress))
            self._write_what_is_missing(bar)
            while self._is_training():  # the handler of a signal may let the run go on
                with deferred_signals(TIME_OUT_SIGNALS) as signals:
                    try:
                        self._train(bar, signals)
                    except BaseException:
                        if not is_impatient(signals):
                            self._rescue()
                        raise
        if self._runs:
            self._last_policies |= zip(self._runs, self._seeds.policies(), strict=True)
        return [self._last_policies[run] for run in runs]

    def _is_training(self) -> bool:
        return bool(self._runs) and self._step < self._last_step

    def _train(self, bar: tqdm, signals: list[int]) -> None:
        chunk = stopping = 0
        while self._is_training() and not stopping:
            if compiling := not chunk or self._seeds.begins_updates():
                bar.set_description_str("compiling")
            chunk = self._advance(1 if compiling else chunk)
            if compiling:
                bar.set_description_str("", refresh=False)
                bar.unpause()  # keeps the wait out of the rate and the time left
            bar.update(self._step - bar.n)
            self._write_snapshots()
            if self._is_row_due():
                self._write_rows(bar)
            saving = self._step == self._last_step or time.monotonic() >= self._save_due
            chunk, saving_now, stopping = largest_of_all_hosts(chunk, saving, *signals[:1] or [0])
            if stopping or saving_now:
                self._save()
            self._leave_stopped_runs()
        if stopping and not signals:  # it reached another host
            signals.append(stopping)

    def _write_what_is_missing(self, bar: tqdm) -> None:
        """Write the snapshot and the row of a resumed run's step, if it stopped before them."""
        if not self._step:
            return
        self._write_snapshots()
        (lacks_row,) = largest_of_all_hosts(any(run.lacks_row() for run in self._runs))
        if lacks_row and self._is_row_due():
            self._write_rows(bar)
            self._leave_stopped_runs()
        elif not lacks_row:  # the checkpoint may be older than the row
            self._seeds.clear_metrics()

    def _leave_stopped_runs(self) -> None:
        """Save the runs that the callback has stopped, and go on with the others."""
        are_stopped = largest_of_all_hosts(*(run.is_stopped for run in self._runs))
        if not any(are_stopped) or self._step == self._last_step:
            return
        self._save()
        seeds, going_on = self._seeds, {}
        each = zip(self._runs, are_stopped, seeds.policies(), seeds.each(seeds.state), strict=True)
        for run, is_stopped, policy, state in each:
            if not is_stopped:
                going_on[run] = state
                continue
            self._last_policies[run] = policy
            if is_first_host():
                RunFolder(run.path).note_stop(self._step)
        self._runs = list(going_on)
        if going_on:
            self._seeds = Seeds(self._loop, list(going_on.values()), self._step)

    def _rescue(self) -> None:
        """After an exception, save the state if it is sound and newer than the last checkpoint."""
        try:
            self._seeds.check()
            self._note_step()
            self._save()
        except (NonFiniteError, UsageError):  # the state is not sound
            pass
        except Exception as error:  # the first exception is the one to raise
            reason = str(error).partition("\n")[0][:300]
            warnings.warn(f"The last steps could not be saved. {reason}", stacklevel=2)

    def _progress_bar(self, *, shown: bool) -> tqdm:
        return tqdm(
            total=self._last_step,
            initial=self._step,
            unit=" steps",
            unit_scale=True,
            mininterval=0.2 if sys.stderr.isatty() else 2,
            miniters=1,
            smoothing=0.05,
            dynamic_ncols=True,
            disable=not shown,
        )

    def _advance(self, chunk: int) -> int:
        """Run up to `chunk` cycles, but not past a row. Return the size for the next chunk."""
        config = self._config
        periods = (config.log_every, config.eval.every, config.snapshot_every)
        stops = [(self._step // period + 1) * period for period in periods if period]
        chunk, all_metrics = self._seeds.advance(chunk, [self._last_step, *stops])
        self._note_step()
        for run, metrics in zip(self._runs, all_metrics, strict=True) if is_first_host() else ():
            run.diagnosis.check_rewards(self._loop.agent, metrics, self._step)
        return chunk

    def _note_step(self) -> None:
        self._step = self._seeds.step
        for run in self._runs:
            run.step = self._step

    def _seconds(self) -> float:
        """Read the one clock of the runs that train together."""
        return round(time.monotonic() - self._began, 3)

    def _is_row_due(self) -> bool:
        return self._is_due(self._config.log_every) or self._is_due(self._config.eval.every)

    def _is_due(self, period: int) -> bool:
        """Tell whether the last cycle ended the run, or passed a multiple of the period."""
        return self._has_passed(period) or self._step == self._last_step

    def _has_passed(self, period: int) -> bool:
        return period > 0 and self._step % period < self._loop.cycle_steps

    def _write_snapshots(self) -> None:
        if self._has_passed(self._config.snapshot_every):
            for place, run in enumerate(self._runs):
                run.keep(self._seconds(), self._seeds.learner(place))

    def _write_rows(self, bar: tqdm) -> None:
        seeds, all_metrics = self._seeds, self._seeds.metrics()
        rows = [metrics.means() for metrics in all_metrics]
        if self._evaluator and self._is_due(self._config.eval.every):
            each = zip(self._runs, rows, all_metrics, seeds.policies(), strict=True)
            for run, row, metrics, policy in each:
                row |= run.evaluate(self._evaluator, policy, has_success=metrics.has_success())
            means = {
                name: sum(row.get(name, math.nan) for row in rows) / len(rows) for name in _SHOWN
            }
            bar.set_postfix({_SHOWN[name]: x for name, x in means.items() if not math.isnan(x)})
        seconds = self._seconds()
        learners = [functools.partial(seeds.learner, place) for place in range(len(rows))]
        for run, row, learner in zip(self._runs, rows, learners, strict=True):
            run.keep_if_best(seconds, row, learner)  # first, so that a logged best is never lost
        written = [run.write(seconds, row) for run, row in zip(self._runs, rows, strict=True)]
        seeds.clear_metrics()
        for run, logged, learner in zip(self._runs, written, learners, strict=True):
            if logged:
                run.call_back(logged, learner)

    def _save(self) -> None:
        if self._step == self._saved_step:
            return
        began, seconds, self._saved_step = time.monotonic(), self._seconds(), self._step
        for run, state in zip(self._runs, self._seeds.each(self._seeds.state), strict=True):
            run.save(seconds, state)
        cost = time.monotonic() - began
        self._save_due = began + max(self._config.checkpoint_seconds, cost / _SAVE_SHARE)
