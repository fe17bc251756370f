"""Drives the loop: chunks of training, and between them rows of metrics and checkpoints."""

import contextlib
import functools
import math
import sys
import time
import warnings
from collections.abc import Collection, Sequence
from statistics import fmean

from tqdm import tqdm

from jaxrl_hier._errors import NonFiniteError, UsageError
from jaxrl_hier.core import PyTree
from jaxrl_hier.run._engine.devices import is_first_host, largest_of_all_hosts
from jaxrl_hier.run._engine.evaluator import Evaluator
from jaxrl_hier.run._engine.loop import Loop
from jaxrl_hier.run._signals import TIME_OUT_SIGNALS, deferred_signals, is_impatient
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._training.run import Run
from jaxrl_hier.run._training.seeds import Seeds

_SAVE_SHARE = 0.05
_SHOWN = {"eval/return_mean": "return", "eval/success": "success"}


class Trainer:
    """Trains runs to their last step. They differ only in their seed, and are at the same cycle.

    A run logs, and ends, after the same cycles as it would alone. One that has ended before the
    others stays in their batch unheeded, since a smaller batch would have to be compiled again.
    """

    def __init__(self, runs: Sequence[Run], loop: Loop, evaluator: Evaluator | None) -> None:
        self._all, self._loop, self._evaluator = runs, loop, evaluator
        self._config = runs[0].config
        self._save_due = time.monotonic() + bool(runs[0].step) * self._config.checkpoint_seconds
        self._seeds = Seeds(loop, [run.take_state() for run in runs])
        self._runs = dict(enumerate(runs))
        """These runs are still training, by their places among the seeds."""
        self._last_policies: dict[Run, PyTree] = {}
        self._warmup_steps = loop.warmup_cycles * loop.cycle_steps
        self._saved_steps = {run: run.step for run in runs}
        self._began = time.monotonic() - max(run.seconds for run in runs)

    def finish(self, *, progress: bool) -> list[PyTree]:
        """Return the last policies. A signal or an exception ends this after a checkpoint."""
        warmup = self._warmup_steps
        if self._all[0].step < self._config.steps <= warmup:
            warnings.warn(
                f"The run ends within its warm-up of {warmup:,} steps, so it makes no update. "
                "Raise steps, or shorten the agent's warm-up.",
                stacklevel=2,
            )
        with contextlib.ExitStack() as stack:
            for run, metrics in zip(self._all, self._seeds.metrics(), strict=True):
                stack.enter_context(run.training(metrics))
            bar = stack.enter_context(self._progress_bar(shown=progress))
            self._write_what_is_missing(bar)
            while self._runs:  # the handler of a signal may let the run go on
                with deferred_signals(TIME_OUT_SIGNALS) as signals:
                    try:
                        self._train(bar, signals)
                    except BaseException:
                        if not is_impatient(signals):
                            self._rescue()
                        raise
        return [self._last_policies[run] for run in self._all]

    def _train(self, bar: tqdm, signals: list[int]) -> None:
        chunk = stopping = 0
        while self._runs and not stopping:
            if compiling := not chunk or self._seeds.begins_updates():
                bar.set_description_str("compiling")
            is_first, chunk = not chunk, self._advance(1 if compiling else chunk)
            if is_first:
                self._compile_ahead()
            if compiling:
                bar.set_description_str("", refresh=False)
                bar.unpause()  # keeps the wait out of the rate and the time left
            bar.update(self._shown_step() - bar.n)
            self._write_snapshots()
            self._write_rows(bar, self._runs)
            saving = time.monotonic() >= self._save_due
            chunk, saving_now, stopping = largest_of_all_hosts(chunk, saving, *signals[:1] or [0])
            if stopping or saving_now:
                self._save(self._runs)
            self._leave_ended_runs()
        if stopping and not signals:  # it reached another host
            signals.append(stopping)

    def _compile_ahead(self) -> None:
        """Compiling takes every core, so this begins only after the first cycle's programs."""
        if self._shown_step() < self._warmup_steps < self._config.steps:
            self._loop.compile_ahead()
        if self._evaluator:
            self._evaluator.compile_ahead(next(self._seeds.policies()))

    def _write_what_is_missing(self, bar: tqdm) -> None:
        """Write the snapshot and the row of a resumed run's step, if it stopped before them."""
        if not self._seeds.cycle:
            return
        self._write_snapshots()
        lack_rows = largest_of_all_hosts(*(run.lacks_row() for run in self._runs.values()))
        # A checkpoint may be older than its row.
        self._seeds.clear_metrics([place for place in self._runs if not lack_rows[place]])
        self._write_rows(bar, [place for place in self._runs if lack_rows[place]])
        self._leave_ended_runs()

    def _leave_ended_runs(self) -> None:
        """Save the runs that have finished, or that the callback has stopped, and go on without."""
        seeds, runs = self._seeds, self._runs
        flags = largest_of_all_hosts(*(run.is_stopped for run in runs.values()))
        finished = [place for place in runs if self._is_finished(place)]
        stopped = [x for x, flag in zip(runs, flags, strict=True) if flag and x not in finished]
        if not (ended := finished + stopped):
            return
        self._save(runs if stopped else ended)
        policies = list(seeds.policies())
        for place in ended:
            run = runs.pop(place)
            self._last_policies[run] = policies[place]
            if place in stopped and is_first_host():
                RunFolder(run.path).note_stop(run.step)
        if stopped and runs:
            self._seeds = Seeds(self._loop, [seeds.of_seed(seeds.state, place) for place in runs])
            self._runs = dict(enumerate(runs.values()))

    def _rescue(self) -> None:
        """After an exception, save the state if it is sound and newer than the last checkpoint."""
        try:
            self._seeds.check(self._runs)
            self._note_steps()
            self._save(self._runs)
        except (NonFiniteError, UsageError):  # the state is not sound
            pass
        except Exception as error:  # the first exception is the one to raise
            reason = str(error).partition("\n")[0][:300]
            warnings.warn(f"The last steps could not be saved. {reason}", stacklevel=2)

    def _progress_bar(self, *, shown: bool) -> tqdm:
        return tqdm(
            total=self._config.steps,
            initial=self._shown_step(),
            unit=" steps",
            unit_scale=True,
            mininterval=0.2 if sys.stderr.isatty() else 2,
            miniters=1,
            smoothing=0.05,
            dynamic_ncols=True,
            disable=not shown,
        )

    def _shown_step(self) -> int:
        return min(self._config.steps, *self._seeds.steps)

    def _advance(self, chunk: int) -> int:
        """Run up to `chunk` cycles, but not past a row. Return the size for the next chunk."""
        config = self._config
        periods = [x for x in (config.log_every, config.eval.every, config.snapshot_every) if x]
        stops = {
            place: min(config.steps, *((run.step // x + 1) * x for x in periods))
            for place, run in self._runs.items()
        }
        chunk, metrics = self._seeds.advance(chunk, stops)
        self._note_steps()
        for place, run in self._runs.items() if is_first_host() else ():
            run.diagnosis.check_rewards(self._loop.agent, metrics[place], run.step)
        return chunk

    def _note_steps(self) -> None:
        for place, run in self._runs.items():
            run.step = self._seeds.steps[place]

    def _seconds(self) -> float:
        """Read the one clock of the runs that train together."""
        return round(time.monotonic() - self._began, 3)

    def _is_finished(self, place: int) -> bool:
        return self._seeds.steps[place] >= self._config.steps

    def _is_due(self, place: int, period: int) -> bool:
        return self._has_passed(place, period) or self._is_finished(place)

    def _has_passed(self, place: int, period: int) -> bool:
        """Tell whether a run's last cycle has passed a multiple of the period."""
        earlier, step = self._seeds.earlier_steps[place], self._seeds.steps[place]
        return period > 0 and earlier // period < step // period

    def _write_snapshots(self) -> None:
        for place, run in self._runs.items():
            if self._has_passed(place, self._config.snapshot_every):
                run.keep(self._seconds(), self._seeds.learner(place))

    def _write_rows(self, bar: tqdm, places: Collection[int]) -> None:
        """Evaluate and log those of these runs for which that is due."""
        seeds, runs, config = self._seeds, self._runs, self._config
        scored = [place for place in places if self._is_due(place, config.eval.every)]
        due = [x for x in places if x in scored or self._is_due(x, config.log_every)]
        if not due:
            return
        metrics = seeds.metrics()
        rows = {place: metrics[place].means() for place in due}
        if self._evaluator and scored:
            policies = list(seeds.policies())
            for place in scored:
                rows[place] |= runs[place].evaluate(
                    self._evaluator, policies[place], has_success=metrics[place].has_success()
                )
            means = {x: fmean(rows[place].get(x, math.nan) for place in scored) for x in _SHOWN}
            bar.set_postfix({_SHOWN[name]: x for name, x in means.items() if not math.isnan(x)})
        seconds = self._seconds()
        learners = {place: functools.partial(seeds.learner, place) for place in due}
        for place, row in rows.items():  # first, so that a logged best is never lost
            runs[place].keep_if_best(seconds, row, learners[place])
        written = {place: runs[place].write(seconds, row) for place, row in rows.items()}
        seeds.clear_metrics(due)
        for place, logged in written.items():
            if logged:
                runs[place].call_back(logged, learners[place])

    def _save(self, places: Collection[int]) -> None:
        began, seconds = time.monotonic(), self._seconds()
        for place in places:
            if (run := self._runs[place]).step != self._saved_steps[run]:
                self._saved_steps[run] = run.step
                run.save(seconds, self._seeds.of_seed(self._seeds.state, place))
        if len(places) == len(self._runs):
            cost = time.monotonic() - began
            self._save_due = began + max(self._config.checkpoint_seconds, cost / _SAVE_SHARE)
