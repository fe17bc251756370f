import errno
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
from probes import Climber, Dial, HostCounter, contents, named, rows_of

from jaxrl_hier import NonFiniteError, UsageError, evaluate, load_policy, train
from jaxrl_hier.run._storage import checkpoints

pytestmark = pytest.mark.usefixtures("quick_runs")
ALWAYS_SAVE = {"checkpoint_seconds": 1e-6, "log_every": 10, "eval.episodes": 0}


@pytest.fixture
def saving_after_every_chunk(monkeypatch):
    monkeypatch.setattr("jaxrl_hier.run._training.trainer._SAVE_SHARE", 1e9)


def saved_steps(run):
    return sorted(int(p.name) for p in run.glob("checkpoints/*") if p.name.isdecimal())


def uninterrupted(tmp_path, steps):
    settings = {"log_every": 100, "eval.episodes": 0}
    return train(Climber, tmp_path / "whole", env=Dial, steps=steps, settings=settings)


def test_kill_9_during_a_save_changes_nothing_in_the_result(tmp_path, monkeypatch):
    run = tmp_path / "run"

    def copy_as_a_kill_would_leave_it(path):
        if "500.partial" in path.parts and not run.exists():
            shutil.copytree(tmp_path / "whole", run)

    monkeypatch.setattr(checkpoints, "sync", copy_as_a_kill_would_leave_it)
    whole = uninterrupted(tmp_path, 500)
    assert saved_steps(run) == [5] and len(rows_of(run)) == 5
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6')
    train(Climber, run)
    assert rows_of(run) == rows_of(whole)
    assert load_policy(run).params == load_policy(whole).params
    assert not list(run.rglob("*.partial"))


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt()), (signal.SIGTERM, SystemExit(143))]
)
def test_a_signal_saves_first_and_meanwhile_the_folder_is_locked(tmp_path, number, error):
    def callback(folder, row):
        with pytest.raises(UsageError, match="Another process is training"):
            train(Climber, folder)
        signal.raise_signal(number)

    with pytest.raises(type(error)) as caught:
        train(Climber, tmp_path, env=Dial, settings={"log_every": 100}, callback=callback)
    assert caught.value.args == error.args and saved_steps(tmp_path) == [5, 100]


@pytest.mark.slow
def test_the_command_ends_on_ctrl_c_with_a_checkpoint_and_no_traceback(tmp_path):
    command = [sys.executable, "-m", "jaxrl_hier", "train", named("Climber"), "--out", tmp_path]
    command += ["--env", named("Dial"), "--steps", "1e9", "--eval.episodes", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not saved_steps(tmp_path):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert all(row["step"] <= saved_steps(tmp_path)[-1] for row in rows_of(tmp_path))


# TensorStore's other writes may end after Orbax has closed its event loop.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_write_that_fails_in_a_save_loses_nothing_and_is_told_in_a_line(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The limit would truncate it.
    train(Climber, tmp_path, env=Dial, steps=50, settings={"agent.capacity": 5000})
    before, limits = contents(tmp_path / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"^Cannot save step 5000 in \S+: File too large$"):
            train(Climber, tmp_path, steps=5000, progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    # A write that was still in flight may leave a scrap, which the next start removes.
    assert contents(tmp_path / "checkpoints").items() >= before.items()
    assert not caplog.records
    with pytest.warns(UserWarning, match="Using step 50,"):
        assert evaluate(train(Climber, tmp_path))["step"] == 5000
    assert not list(tmp_path.rglob("*.partial"))


def test_a_disk_that_fills_as_a_save_is_flushed_loses_nothing(tmp_path, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    train(Climber, tmp_path, env=Dial, steps=50)
    before = contents(tmp_path / "checkpoints")
    monkeypatch.setattr(checkpoints, "sync", full)
    with pytest.raises(OSError, match="No space left"):
        train(Climber, tmp_path, steps=100)
    assert contents(tmp_path / "checkpoints") == before


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9] + b"\xff" * 9])
def test_a_corrupt_newest_checkpoint_gives_way_to_the_one_before(tmp_path, damage):
    run = uninterrupted(tmp_path, 300)
    rows, score = rows_of(run), evaluate(run)
    for path, data in contents(run / "checkpoints/300").items():
        if path.name != "manifest.json":
            path.write_bytes(damage(data))
    with pytest.warns(UserWarning, match="Using step 5"):
        assert evaluate(run)["step"] == 5
    with pytest.warns(UserWarning, match="Using step 5"):
        train(Climber, run)
    assert (rows_of(run), evaluate(run)) == (rows, score)


def test_with_no_sound_checkpoint_nothing_is_touched(tmp_path):
    run = uninterrupted(tmp_path, 100)
    for manifest in run.rglob("manifest.json"):
        manifest.write_text("")
    before = contents(run)
    with pytest.raises(UsageError, match="No checkpoint can be read"):
        train(Climber, run, steps=200)
    assert contents(run) == before


@pytest.mark.parametrize("name", ["thesis.tex", "run.json", "config.yaml"])
def test_a_stranger_s_folder_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UsageError, match="not a jaxrl-hier run"):
        train(Climber, tmp_path, env=Dial)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.kwargs": {"bad": "observation", "bad_at": 43}}, "The observation .* step 43"),
        ({"env.kwargs": {"bad": "reward", "bad_at": 43}}, "The reward .* step 43"),
        ({"agent.diverge_at": 43}, "my/loss .* step 45"),
    ],
)
@pytest.mark.usefixtures("saving_after_every_chunk")
def test_a_non_finite_value_is_named_and_the_last_good_checkpoint_stays(
    tmp_path, settings, message
):
    settings = ALWAYS_SAVE | settings | {"env.time_limit": 3}
    with pytest.raises(NonFiniteError, match=message):
        train(Climber, tmp_path, env=HostCounter, steps=100, settings=settings)
    assert evaluate(tmp_path, episodes=1)["step"] == 40
