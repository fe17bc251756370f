import json
import os
import pickle
import re
import shlex
import subprocess
import sys
import time

import psutil
import pytest
from probes import contents, named, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.core import resolve
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._config.yaml_io import dump_settings, read_settings
from jaxrl_hier.run._job import Job
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._sweeps.local import gpu_share, rendering_card
from jaxrl_hier.run._sweeps.slurm import slurm_parameters
from jaxrl_hier.run._sweeps.spec import parse_sweep
from jaxrl_hier.run._sweeps.suitability import require_suitable

pytestmark = pytest.mark.usefixtures("quick_runs")
TOY = {"preset": named("Climber"), "env": named("Dial"), "steps": 60, "log_every": 20}
TOY["eval.episodes"] = 0


def written(tmp_path, **entries):
    (tmp_path / "sweep.yaml").write_text(dump_settings(TOY | entries))
    return ["sweep", str(tmp_path / "sweep.yaml"), "--out", str(tmp_path / "out")]


def test_the_grid_lies_over_each_arm_and_that_over_the_shared_settings():
    arms = {"a/b": None, 2: {"preset": "ppo", "steps": 9, "grid": {"agent": {"lr": [1e-3]}}}}
    given = {"preset": "td3", "settings": {"steps": 5}, "grid": {"env": ["X", "Y"]}, "arms": arms}
    options, arms = parse_sweep(given | {"seeds": 3})
    assert options.seed_list == [0, 1, 2]
    assert [arm[:3] for arm in arms] == [
        ("a/b", "a_b_X", "td3"),
        ("a/b", "a_b_Y", "td3"),
        ("2 lr=0.001", "2_X_lr=0.001", "ppo"),
        ("2 lr=0.001", "2_Y_lr=0.001", "ppo"),
    ]
    assert arms[0].settings == {"steps": 5, "env": {"id": "X"}}
    assert arms[3].settings == {"steps": 9, "env": {"id": "Y"}, "agent": {"lr": 1e-3}}


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"seed": 1}, "Did you mean seeds"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"preset": None}, "needs one preset"),
        ({"arms": ["a"]}, "arms holds lines"),
        ({"arms": {"a b": {}, "A/b": {}}}, "share the folder"),
        ({"arms": {"good": {}, "bad": {"agent.rat": 1}}}, "In arm bad: .* agent.rate"),
        ({"grid": {"agent.rate": 0.1}}, "list of values"),
        ({"env": "__main__:Mine"}, "Put it in a file"),
        ({"seeds": 10**6}, "at most 10,000 seeds"),
        ({"seeds": True}, "takes a number"),
        ({"seeds": "4-0"}, "a range such as 0-4"),
        ({"workers": 10**6}, "workers must be at most"),
        ({"grid": {f"env.kwargs.x{i}": [0, 1] for i in range(60)}}, "number of arms"),
        ({"seeds": 10**4, "grid": {"steps": list(range(1, 12))}}, "number of runs"),
        ({"arms": {"a": {"seeds": 3}}}, "Put it at the top"),
        ({"slurm": {"time": "4:00"}}, "slurm.time is 4:00"),
        ({"callback": "nowhere.py:log"}, "no file"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(tmp_path, entries, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.sweep(TOY | entries, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "seeds"),
    [("0-2", [0, 1, 2]), ("[7, 1-2]", [7, 1, 2]), ("3, 5", [3, 5]), ("02", [0, 1])],
)
def test_seeds_are_a_count_a_list_or_a_range(tmp_path, text, seeds):
    (tmp_path / "sweep.yaml").write_text(f"preset: td3\nseeds: {text}")
    assert parse_sweep(read_settings(tmp_path / "sweep.yaml"))[0].seed_list == seeds


def test_workers_get_the_meaning_of_words_and_arms_keep_their_names(tmp_path, monkeypatch):
    jobs = []
    monkeypatch.setattr(
        "jaxrl_hier.run._sweeps.sweep.run_locally", lambda given, **_: jobs.extend(given) or ()
    )
    text = "arms: {off: {env.kwargs.x: no}, 1.10: {env.kwargs.x: 'no', video: no}}"
    (tmp_path / "sweep.yaml").write_text(dump_settings(TOY) + text)
    jaxrl_hier.sweep(tmp_path / "sweep.yaml", tmp_path / "out")
    sent = {job.name: json.loads(json.dumps(job.settings)) for job in jobs}
    assert sent["off/seed-0"]["env"]["kwargs"] == {"x": False}
    assert sent["1.10/seed-0"]["env"]["kwargs"] == {"x": "no"}
    assert sent["1.10/seed-0"]["video"] is False

    (tmp_path / "out/1.10").rename(tmp_path / "out/1.1")  # as the first release named it
    jaxrl_hier.sweep(tmp_path / "sweep.yaml", tmp_path / "out")
    assert jobs[-1].name == "1.1/seed-0"


def test_long_names_get_folders_and_logs_of_their_own(tmp_path):
    names = ["长" * 90, "长" * 90 + "二", "a" * 300, "a" * 301, "b" * 300]
    _, arms = parse_sweep(TOY | {"arms": dict.fromkeys(names)})
    for arm in arms:
        (tmp_path / arm.folder).mkdir()
        (tmp_path / f"{Job(arm.folder, list(range(500)), '', {}, None).name}.log").touch()
    assert [arm.name for arm in arms] == names and arms[-1].folder == "b" * 200


def test_a_stranger_s_folder_is_refused(tmp_path, capsys):
    assert main([*written(tmp_path)[:-1], str(tmp_path)]) == 2
    assert "not a sweep" in capsys.readouterr().err


@pytest.fixture
def received(tmp_path, monkeypatch):
    """The working folder is a sweep's, with modules and pickles of which none may be run."""
    out, marker = tmp_path / "out", tmp_path / "marker"
    for name in ("a", ".slurm"):
        (out / name).mkdir(parents=True)
    about = {"name": "a", "place": 0, "env": f"{out}/json.py:Env", "seeds": []}
    (out / "a/arm.json").write_text(json.dumps(about))
    (out / ".slurm/jobs.json").write_text(json.dumps({"a/seed-0": ["77"]}))
    for name in ("77_submitted.pkl", "77_0_result.pkl"):
        (out / ".slurm" / name).write_text(f"cos\nmkdir\n(V{marker}\ntR.")
    for name in ("json.py", "numpy.py"):
        (out / name).write_text(f"open({str(marker)!r}, 'w')")
    monkeypatch.chdir(out)
    yield out
    assert not marker.exists()


@pytest.mark.thorough
def test_one_failure_spares_the_rest_and_a_rerun_skips_what_is_finished(tmp_path, received, capsys):
    arms = {"bad": {"agent.diverge_at": 40}, "good": {}}
    assert main([*written(tmp_path, arms=arms, seeds=[4]), "--workers=2"]) == 1
    out, error = capsys.readouterr()
    assert "bad/seed-4 failed: my/loss became non-finite" in out and "1 of 2 runs failed" in error
    assert rows_of(received / "good/seed-4")[-1]["step"] == 60
    table = jaxrl_hier.report(received, tmp_path / "report", metric="seconds")
    assert [(x["arm"], x["finished"]) for x in table] == [("bad", 0), ("good", 1)]

    (received / "good/seed-4.log").unlink()
    assert main(written(tmp_path, arms={"good": {}}, seeds=[4])) == 0
    assert "of which 1 are finished" in capsys.readouterr().out
    assert not (received / "good/seed-4.log").exists()
    assert main(written(tmp_path, arms={"good": {"agent.rate": 0.1}}, seeds=[4])) == 2


def fail_in_seed_3(folder, row):
    if folder.name == "seed-3" and row["step"] < 60:
        raise RuntimeError("The callback failed.")


def test_seeds_that_fail_together_go_on_one_by_one(tmp_path, jobs_in_this_process):
    entries = {"seeds": [3, 4], "together": True, "callback": f"{__file__}:fail_in_seed_3"}
    outcome = jaxrl_hier.sweep(TOY | entries, tmp_path)
    assert [run.name for run, failure in outcome.items() if not failure] == ["seed-4"]


@pytest.mark.slow
def test_the_workers_of_a_killed_sweep_save_and_stop(tmp_path):
    words = written(tmp_path, arms={"a": {}}, steps=10**9, log_every=10**5, checkpoint_seconds=999)
    run = RunFolder(tmp_path / "out/a/seed-0")
    with subprocess.Popen([sys.executable, "-m", "jaxrl_hier", *words]) as sweep:
        while sweep.poll() is None and not run.last_step():
            time.sleep(0.1)
        first, workers = run.last_step(), psutil.Process(sweep.pid).children()
        time.sleep(1)
        sweep.kill()
    with run.locked(wait=True):
        assert len(workers) == 1 and 10**9 > run.last_step() > first


@pytest.mark.parametrize(
    ("gpus", "workers", "expected"),
    [
        ("", 2, [(), ()]),
        ("4567", 2, [("4,6",), ("5,7",)]),
        ("45", 3, [("4", "0.375"), ("5", "0.750"), ("4", "0.375")]),
    ],
)
def test_workers_share_out_the_gpus(gpus, workers, expected):
    assert [tuple(gpu_share(gpus, slot, workers).values()) for slot in range(workers)] == expected


@pytest.mark.parametrize("name", ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"])
def test_the_user_s_memory_fraction_stays(monkeypatch, name):
    assert list(gpu_share("0", 0, 2)) == ["CUDA_VISIBLE_DEVICES", "XLA_CLIENT_MEM_FRACTION"]
    monkeypatch.setenv(name, "0.2")
    assert gpu_share("0", 0, 2) == {"CUDA_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [(90, 90), ("90", 90), ("4:00:00", 240), ("0:10:01", 11), ("2-12", 3600), ("1-00:30", 1470)],
)
def test_slurm_s_time_becomes_minutes(limit, minutes):
    assert repr(slurm_parameters({"time": limit})["time"]) == repr(minutes)


FAKE_SLURM = {
    "sbatch": 'cp "$1" script; echo Submitted batch job 77',
    "srun": 'while [ "${1#--}" != "$1" ]; do [ "$1" = --unbuffered ] || shift; shift; done; "$@"',
    "squeue": "[ ! -e script ] || SLURM_JOB_ID=77 bash script >&2",
}


def fake_slurm(tmp_path, monkeypatch, **scripts):
    for name, script in (FAKE_SLURM | scripts).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("jaxrl_hier.run._sweeps.slurm._POLL_SECONDS", 0)


def test_many_jobs_go_in_arrays_that_slurm_accepts(tmp_path, monkeypatch):
    sbatch = 'cat "$1" >> scripts; echo Submitted batch job $(grep -c bin/bash scripts)'
    fake_slurm(tmp_path, monkeypatch, sbatch=sbatch, squeue="")
    sweep = TOY | {"seeds": 1003, "slurm": {"array_parallelism": 20}}
    jaxrl_hier.sweep(sweep, tmp_path / "out", progress=False)
    flags = re.findall("--((?:array|dependency)=.*)", (tmp_path / "scripts").read_text())
    assert flags == ["array=0-999%20", "array=0-2%3", "dependency=afterany:1"]
    assert len(set(json.loads((tmp_path / "out/.slurm/jobs.json").read_text()).values())) == 1003


@pytest.mark.parametrize(
    ("slurm", "cause"),
    [
        ({"job_name": "a\ntouch marker"}, "slurm.job_name .* line break"),
        ({"partition": "a\rb"}, "slurm.partition .* line break"),
        ({"comment": "a\\' --hold '"}, "slurm.comment .* backslash"),
        ({"signal_delay_s": "9\ntouch marker"}, "slurm.signal_delay_s .* line break"),
        ({"dependency": "singleton\0"}, "slurm.dependency .* control character"),
        ({"exclude": ["a", "b"]}, "takes one value"),
        ({"array_parallelism": "2; touch marker"}, "whole number"),
        ({"srun_args": "--label"}, "takes a list"),
        ({"srun_args": ["--label\ntouch marker"]}, "slurm.srun_args .* line break"),
        ({"additional_parameters": {"nice": "1\ntouch marker"}}, "parameters.nice .* line break"),
        ({"additional_parameters": {"hold\ntouch marker": True}}, "one option of sbatch"),
        ({"additional_parameters": {"hold --nice": 1}}, "one option of sbatch"),
        ({"additional_parameters": [["a\nb", 1]]}, "option: value"),
        ({"setup": [["a"]]}, "list of commands"),
    ],
)
def test_text_that_would_leave_its_place_in_the_batch_script_is_refused(tmp_path, slurm, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.sweep(TOY | {"slurm": slurm}, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["top5%j", "%t/a", "a%x", "a%%", "a\ntouch marker", "a\\b"])
def test_a_folder_that_slurm_would_misread_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="Slurm cannot write its logs"):
        jaxrl_hier.sweep(TOY | {"slurm": {}}, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_only_the_setup_of_a_batch_script_is_run(tmp_path, monkeypatch):
    fake_slurm(tmp_path, monkeypatch, srun='printf "%s\\n" "$@" > words')
    text = "it's $(touch marker); `touch marker` #"
    slurm = {"comment": "first try\ntouch marker\n", "job_name": text, "partition": "short\n"}
    slurm |= {"srun_args": [text, 2], "setup": "echo a > made\necho b >> made\n"}
    jaxrl_hier.sweep(TOY | {"slurm": slurm}, tmp_path / text, progress=False)
    assert (tmp_path / "made").read_text() == "a\nb\n" and not (tmp_path / "marker").exists()
    assert {text, "2"} <= set((tmp_path / "words").read_text().splitlines())
    lines = (tmp_path / "script").read_text().splitlines()
    options = [shlex.split(x)[1:] for x in lines if x.startswith("#SBATCH")]
    for option in ("--comment=first try touch marker", f"--job-name={text}", "--partition=short"):
        assert [option] in options


@pytest.mark.parametrize("link", ["a/seed-0.log", ".slurm"])
def test_a_sweep_writes_no_log_through_a_link(tmp_path, monkeypatch, link):
    fake_slurm(tmp_path, monkeypatch)
    (tmp_path / "out/a").mkdir(parents=True)
    (tmp_path / "out/a/arm.json").touch()
    (tmp_path / "out" / link).symlink_to(tmp_path / "elsewhere")
    entries = {"arms": {"a": {}}, "slurm": {} if link == ".slurm" else None}
    with pytest.raises(UsageError, match=f"{link} is a link"):
        jaxrl_hier.sweep(TOY | entries, tmp_path / "out")
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.thorough
def test_a_job_goes_through_submitit_and_can_be_queued_again(tmp_path, monkeypatch, received):
    fake_slurm(tmp_path, monkeypatch)
    monkeypatch.chdir(received)
    with pytest.raises(UsageError, match="partiton"):
        jaxrl_hier.sweep(TOY | {"slurm": {"partiton": "short"}}, tmp_path / "new")
    assert not (tmp_path / "new").exists()

    slurm = {"partition": "short", "time": "4:00:00"}
    outcome = jaxrl_hier.sweep(TOY | {"arms": {"a": {}}, "slurm": slurm}, ".")
    assert list(outcome.values()) == [None] and rows_of(*outcome)[-1]["step"] == 60
    lines = set((received / "script").read_text().splitlines())
    assert {"#SBATCH --partition=short", "#SBATCH --time=240"} <= lines
    job = Job("folder", [0], "td3", {}, None)
    assert job.checkpoint().function == job


@pytest.fixture
def new_home(tmp_path_factory, monkeypatch):
    """Return a function that changes to a home folder in which nothing is trusted."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def sent(tmp_path, new_home):
    """Another user's run, with a metric whose file leaves a marker, and the sweeps that open it."""
    (code := tmp_path / "code/sent.py").parent.mkdir()
    code.write_text(f"open({str(tmp_path / 'marker')!r}, 'w')\ndef metric(episode): return 1")
    new_home()
    settings = {"log_every": 20, "eval.metrics.x": f"{code}:metric", "eval.episodes": 0}
    run = tmp_path / "out/a/seed-0"
    jaxrl_hier.train(TOY["preset"], run, env=TOY["env"], steps=25, settings=settings)
    (run.parent / "arm.json").touch()
    (tmp_path / "marker").unlink()
    del sys.modules[resolve(f"{code}:metric").__module__]  # so that it would be imported afresh
    new_home()
    return {
        "resumed": TOY | {"arms": {"a": {}}},
        "started from": TOY | {"arms": {"b": {"init_from": str(run), "eval.episodes": 0}}},
    }


@pytest.mark.parametrize("use", ["resumed", "started from"])
def test_a_sweep_runs_a_stored_run_s_code_only_once_it_is_trusted(
    tmp_path, jobs_in_this_process, sent, use
):
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=r"(?s)not trusted.*sent\.py:metric"):
        jaxrl_hier.sweep(sent[use], tmp_path / "out")
    assert contents(tmp_path) == before
    assert list(jaxrl_hier.sweep(sent[use], tmp_path / "out", trust=True).values()) == [None]
    assert list(jaxrl_hier.sweep(sent[use] | {"steps": 80}, tmp_path / "out").values()) == [None]


@pytest.mark.parametrize("use", ["resumed", "started from"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_node_with_another_home_trusts_what_was_trusted_on_submission(
    tmp_path, monkeypatch, sent, new_home, use, is_changed
):
    fake_slurm(tmp_path, monkeypatch, squeue="")
    RunFolder(tmp_path / "out/a/seed-0").trust()
    jaxrl_hier.sweep(sent[use] | {"slurm": {}}, tmp_path / "out")
    (submitted,) = tmp_path.glob("out/.slurm/*/77_submitted.pkl")
    job = pickle.loads(submitted.read_bytes()).function.checkpoint().function
    if is_changed:
        (tmp_path / "code/neighbour.py").touch()
    new_home()
    assert job() != is_changed


def test_an_agent_that_does_not_suit_its_environment_stops_the_sweep(received, monkeypatch):
    monkeypatch.setattr("jaxrl_hier.run._sweeps.sweep.require_suitable", require_suitable)
    before = contents(received)
    with pytest.raises(UsageError, match=r"In arm td3, on CartPole-v1: .* continuous actions"):
        jaxrl_hier.sweep({"env": "CartPole-v1", "grid": {"preset": ["ppo", "td3"]}}, received)
    assert contents(received) == before


def test_a_worker_renders_on_its_own_card(monkeypatch):
    monkeypatch.delenv("MUJOCO_EGL_DEVICE_ID", raising=False)
    assert rendering_card(gpu_share(["2", "3", "5"], 1, 2)) == {"MUJOCO_EGL_DEVICE_ID": "3"}
    assert rendering_card({}) == rendering_card({"CUDA_VISIBLE_DEVICES": "GPU-1f"}) == {}
