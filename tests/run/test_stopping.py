"""However a run is stopped, it saves its last sound state and goes on from there."""

import json
import os
import signal

import chex
import pytest
from probes import Climber, Dial, HostCounter, named, rows_of

from jaxrl_hier import NonFiniteError, UsageError, load_policy, load_run, sweep, train
from jaxrl_hier.core import Schedule
from jaxrl_hier.run._engine.evaluator import Evaluator
from jaxrl_hier.run._storage.folder import RunFolder

pytestmark = pytest.mark.usefixtures("quick_runs")
SETTINGS = {"steps": 80, "log_every": 20, "eval.every": 40, "eval.episodes": 1}


class Crashing(HostCounter):
    def step(self, action):
        if self.total == 42:
            raise RuntimeError("The simulator crashed.")
        return super().step(action)


class Overlapping(Climber):
    schedule = Schedule(rollout_steps=5, warmup_steps=20, overlap=True)


def test_a_run_stopped_in_every_way_ends_like_an_uninterrupted_one(tmp_path, monkeypatch):
    run, saved_when_handled = RunFolder(tmp_path / "run"), []

    def requeue(number, frame):  # as submitit does
        saved_when_handled.append(run.last_step())
        raise SystemExit(-1)

    def callback(folder, row):
        if row["step"] == 20:
            raise LookupError("pruned")
        if row["step"] == 60:
            os.kill(os.getpid(), signal.SIGUSR2)

    def go_on():
        train(Climber, run.path, env=Dial, settings=SETTINGS, callback=callback)

    def fail(*args, **kwargs):
        raise NonFiniteError("in an evaluation")

    with pytest.raises(LookupError, match="pruned"):
        go_on()
    assert run.last_step() == 20
    with monkeypatch.context() as patch, pytest.raises(NonFiniteError):
        patch.setattr(Evaluator, "__call__", fail)
        go_on()
    assert run.last_step() == 40 and len(rows_of(run.path)) == 1
    before = signal.signal(signal.SIGUSR2, requeue)
    try:
        with pytest.raises(SystemExit, match="-1"):
            go_on()
    finally:
        assert signal.signal(signal.SIGUSR2, before) is requeue
    assert saved_when_handled == [60]
    go_on()

    whole = train(Climber, tmp_path / "whole", env=Dial, settings=SETTINGS)
    assert rows_of(run.path) == rows_of(whole)
    assert load_policy(run.path).params == load_policy(whole).params


def test_a_callback_reads_the_policy_and_stops_one_seed_which_resumes(tmp_path, monkeypatch):
    held, drawn = {}, {}

    def callback(folder, row, run):
        held[run.config.seed, run.step] = run, run.policy(), row["step"] == 20 and run.state
        if (folder.name, run.step) == ("seed-1", 20):
            run.stop()

    def draw_all(folder, title, policy, *others):
        drawn[folder.name] = policy.params
        return {}

    monkeypatch.setattr("jaxrl_hier.run._training.train.draw_all", draw_all)
    train(Climber, tmp_path, env=Dial, seeds=[0, 1], settings=SETTINGS, callback=callback)
    stopped, other = load_run(tmp_path / "seed-1"), load_run(tmp_path / "seed-0")
    assert (stopped.step, other.step) == (20, 80)
    assert drawn == {"seed-0": other.state.action, "seed-1": stopped.state.action}
    chex.assert_trees_all_equal(held[1, 20][2], stopped.state)
    assert held[0, 40][1]([0.0]) != held[0, 80][1]([0.0]) == other.state.action
    with pytest.raises(UsageError, match="has left step 40"):
        held[0, 40][0].policy()

    def released(folder, row, run=None):  # whatever it takes besides, and whatever it returns
        assert run is None
        return row["step"] == 40

    train(Climber, tmp_path / "seed-1", callback=released)
    assert [row["step"] for row in rows_of(tmp_path / "seed-1")] == [20, 40, 60, 80]
    assert not RunFolder(tmp_path / "seed-1").was_stopped()


def stop_at_once(folder, row, run):
    run.stop()


def test_a_run_that_its_callback_stops_has_not_failed_in_a_sweep(
    tmp_path, jobs_in_this_process, capsys
):
    file = {"preset": named("Climber"), "env": named("Dial"), "settings": SETTINGS}
    ((run, failure),) = sweep(file | {"callback": f"{__file__}:stop_at_once"}, tmp_path).items()
    assert failure is None and RunFolder(run).last_step() == 20
    assert "stopped by the callback" in capsys.readouterr().out


@pytest.mark.parametrize("agent", [Climber, Overlapping])
def test_an_environment_that_raises_loses_only_the_open_rollout(tmp_path, agent):
    with pytest.raises(RuntimeError, match="crashed"):
        train(agent, tmp_path, env=Crashing, settings={"eval.episodes": 0})
    assert RunFolder(tmp_path).last_step() == 40


def test_seeds_share_a_clock_and_resume_with_settings_that_change_no_result(tmp_path):
    train(Climber, tmp_path, env=Dial, seeds=[0, 1], steps=40, settings=SETTINGS)
    other = {"log_every": 30, "checkpoint_seconds": 9, "eval": {"episodes": 2, "every": 0}}
    train(Climber, tmp_path, seeds=[0, 1], steps=80, settings=other)
    logs = [(tmp_path / f"seed-{i}/metrics.jsonl").read_text().splitlines() for i in (0, 1)]
    first, second = ([(x["step"], x["seconds"]) for x in map(json.loads, log)] for log in logs)
    assert first == second and [step for step, _ in first] == [20, 40, 60, 80]
    folder = RunFolder(tmp_path / "seed-1")
    assert (folder.config().log_every, folder.config().eval.episodes) == (30, 2)
    assert folder.wanted(folder.record()["preset"], {"video": True}).video
