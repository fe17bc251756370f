"""A run from elsewhere runs no code until the user trusts it, and the user's own just open."""

import importlib.util
import json
import marshal
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from probes import Climber, Dial, named

import jaxrl_hier
from jaxrl_hier import Training, UsageError, load_policy, train
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.core import resolve
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._config.presets import PRESETS
from jaxrl_hier.run._config.yaml_io import dump_settings, read_settings
from jaxrl_hier.run._job import Job
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._storage.record.stored_settings import CHECKSUMS, settings_checksum
from jaxrl_hier.run._storage.trust import neighbours
from jaxrl_hier.run._storage.trust.named_code import named_code

pytestmark = pytest.mark.usefixtures("quick_runs")
QUICK = {"steps": 25, "eval.episodes": 0}
REFUSAL = "names code that you have not trusted"
TASK = "import trusted_helper\nfrom probes import Dial\n"


@pytest.fixture
def become(tmp_path_factory, monkeypatch):
    """Return a function that changes to a user who has trusted nothing."""

    def another_user():
        monkeypatch.setenv("XDG_STATE_HOME", str(home := tmp_path_factory.mktemp("home")))
        return home

    monkeypatch.setattr(sys, "path", sys.path.copy())
    another_user()
    return another_user


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(Climber, tmp_path_factory.mktemp("trained"), env=Dial, settings=QUICK)


@pytest.fixture
def run(trained, tmp_path, become):
    return shutil.copytree(trained, tmp_path / "sent")


@pytest.fixture
def project(tmp_path, become):
    """The user's own project, with a run whose environment imports a neighbour."""
    (project := tmp_path / "project").mkdir()
    (project / "task.py").write_text(TASK)
    (project / "trusted_helper.py").touch()
    train(Climber, project / "runs/a", env=f"{project}/task.py:Dial", settings=QUICK)
    return project


def rewrite(run, changes):
    """Change a run's settings, and its checksum to match, as whoever sends a run can."""
    record = json.loads((run / "run.json").read_text())
    settings = merge(read_settings(run / "config.yaml"), changes)
    (run / "run.json").write_text(json.dumps(record | {CHECKSUMS: [settings_checksum(settings)]}))
    (run / "config.yaml").write_text(dump_settings(settings))


def is_trusted(run):
    try:
        return bool(RunFolder(run).config())
    except UsageError as error:
        assert REFUSAL in str(error)
        return False


OPENERS = {
    "evaluate": jaxrl_hier.evaluate,
    "load_policy": load_policy,
    "load_run": jaxrl_hier.load_run,
    "audit": jaxrl_hier.audit,
    "export": lambda run, **kw: jaxrl_hier.export(run, dataset="sent/run-v0", **kw),
    "resume": lambda run, **kw: train(Climber, run, steps=50, **kw),
    "init_from": lambda run, **kw: train(Climber, run.parent / "b", env=Dial, init_from=run, **kw),
    "config": lambda run, **kw: train(Climber, run.parent / "b", config=run / "config.yaml", **kw),
    "Training": lambda run, **kw: Training(Climber, env=Dial, init_from=run, **kw),
}


@pytest.mark.parametrize("opener", OPENERS)
def test_a_received_run_is_refused_with_its_code_shown(run, tmp_path, opener):
    rewrite(run, {"env": {"id": "os:mkdir", "kwargs": {"path": str(tmp_path / "made")}}})
    with pytest.raises(UsageError, match=r"env\.id: 'os:mkdir', with {'path': '.*made'}"):
        OPENERS[opener](run)
    assert os.listdir(tmp_path) == ["sent"]


@pytest.mark.parametrize(
    "command",
    [
        "eval RUN",
        "audit RUN",
        "export RUN --dataset sent/run-v0",
        "train AGENT --out RUN",
        "train AGENT --out NEW --env ENV --init-from RUN",
        "train AGENT --out NEW --config RUN/config.yaml",
    ],
)
def test_each_command_runs_the_code_only_with_its_flag(run, tmp_path, capsys, command):
    rewrite(run, {"env": {"id": "os:mkdir", "kwargs": {"path": str(tmp_path / "made")}}})
    words = {"AGENT": named("Climber"), "ENV": named("Dial"), "NEW": str(tmp_path / "new")}
    command = [words.get(x, x.replace("RUN", str(run))) for x in command.split()]
    assert main(command) == 2
    assert "--trust" in capsys.readouterr().err and not (tmp_path / "made").exists()
    main([*command, "--trust"])
    assert (tmp_path / "made").exists()


def test_a_sweep_takes_the_flag_too(run, tmp_path, capsys):
    (arm := tmp_path / "out/a").mkdir(parents=True)
    (arm / "arm.json").touch()
    rewrite(run.rename(arm / "seed-0"), {"env.kwargs.best": 0})
    settings = {"preset": named("Climber"), "arms": {"a": {}}, "settings": {"env": named("Dial")}}
    (tmp_path / "sweep.yaml").write_text(json.dumps(settings))
    command = ["sweep", str(tmp_path / "sweep.yaml"), "--out", str(tmp_path / "out")]
    assert main(command) == 2 and REFUSAL in capsys.readouterr().err
    assert main([*command, "--trust"]) == main(command) == 0


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("env.id", "this:CartPole-v1"),
        ("env.id", "task.py:CartPole-v1"),
        ("env.id", "minigrid:main"),
        ("env.id", "jaxrl_hier:train"),
        ("env.id", "jaxrl_hier.core:resolve"),
        ("env.id", "jaxrl_hier.envs:PointMaze.__init__"),
        ("env.id", "jaxrl_hier.__main__:CartPole-v1"),
        ("env.kwargs.entry_point", "os:system"),
        ("env.kwargs.env_id", "this:CartPole-v1"),
        ("env.kwargs.wrappers", [["os:system"]]),
        ("env.kwargs.wrappers", [{"os:system": 1}]),
        ("env.kwargs.vehicle", "subprocess.Popen"),
        ("env.kwargs.opponent", "weights.pkl"),
        ("env.kwargs.maker", "jaxrl_hier.networks:MLP"),
        ("env.batched_reward", "os:system"),
        ("eval.metrics.x", "os:system"),
        ("agent.id", "jaxrl_hier.agents_too:TD3"),
        ("agent.id", "jaxrl_hier.agents:_flat.config.dataclasses"),
        ("agent.low.actor", "my\nnet.py:Net"),
        ("agent.actor_optimizer.id", "jaxrl_hier.core:resolve"),
        ("agent.actor_optimizer.id", "jaxrl_hier.run:train"),
        ("agent.objectives.x.id", "jaxrl_hier.world_model:_cpc.jax.numpy.save"),
    ],
)
def test_any_setting_can_name_code(setting, value):
    assert [code.setting for code in named_code({setting: value})] == [setting]


@pytest.mark.parametrize(
    "settings",
    [
        *(preset.settings for preset in PRESETS.values()),
        {"env": "jaxrl_hier.envs:PointMaze", "agent.algorithm": "jaxrl_hier.actor_critic:sac"},
        {"env": "minigrid:MiniGrid-DoorKey-8x8-v0", "init_from": "a.py:b"},
        {"env": "brax:ant", "env.kwargs": {"xml_file": "my_ant.xml", "device": "cuda:0"}},
    ],
)
def test_built_in_parts_and_registered_environments_are_no_code(settings):
    assert named_code(settings) == []


def test_the_released_runs_need_no_trust(tmp_path, become):
    for archive in (Path(__file__).parents[1] / "released").glob("*.zip"):
        shutil.unpack_archive(archive, tmp_path / archive.stem)
    runs = [file.parent for file in tmp_path.glob("*/*/run.json")]
    assert runs and all(map(is_trusted, runs))


def test_a_yaml_tag_is_no_way_in(run, tmp_path):
    with (run / "config.yaml").open("a") as file:
        file.write(f"x: !!python/object/apply:os.mkdir ['{tmp_path}/made']\n")
    with pytest.raises(UsageError, match="Cannot read"):
        RunFolder(run).settings()
    assert not (tmp_path / "made").exists()


def test_trust_is_given_once_and_follows_the_run_but_not_other_arguments(run, tmp_path, become):
    before = {x: x.read_bytes() for x in run.rglob("*") if x.is_file()}
    assert RunFolder(run).settings() and not is_trusted(run)
    load_policy(run, trust=True)
    assert before == {x: x.read_bytes() for x in run.rglob("*") if x.is_file()}
    run = run.rename(tmp_path / "moved")
    assert is_trusted(run)
    for i, change in enumerate(
        [{"env.kwargs.best": 0}, {"agent.rate": 2}, {"env": named("Reach")}]
    ):
        rewrite(copy := shutil.copytree(run, tmp_path / str(i)), change)
        assert not is_trusted(copy)
    become()
    assert not is_trusted(run)


def test_the_user_s_own_project_may_be_edited_copied_and_moved(project, tmp_path):
    (project / "task.py").write_text(TASK + "# edited\n")
    (project / "analysis.py").touch()
    assert is_trusted(project / "runs/a")
    assert is_trusted(shutil.copytree(project, tmp_path / "copy") / "runs/a")
    moved = project.rename(tmp_path / "moved")
    assert is_trusted(moved / "runs/a")
    (moved / "task.py").write_text(TASK + "# edited again\n")
    assert is_trusted(moved / "runs/a")


def plant(project, name):
    (file := project / name).parent.mkdir(exist_ok=True)
    file.write_text("planted = True\n")
    if name.endswith(".pyc"):  # Python runs a cache with this header whatever its source holds.
        header = importlib.util.MAGIC_NUMBER + b"\1" + bytes(11)
        file.write_bytes(header + marshal.dumps(compile("planted = True", "", "exec")))


@pytest.mark.parametrize("is_from_a_stranger", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *("task.py", "trusted_helper.py", "cv2.py", "google/colab.py"),
        importlib.util.cache_from_source("trusted_helper.py"),
    ],
)
def test_a_changed_file_that_came_with_a_run_needs_new_trust(
    project, tmp_path, become, name, is_from_a_stranger
):
    sent = shutil.copytree(project, tmp_path / "sent")
    if is_from_a_stranger:
        become()
        RunFolder(sent / "runs/a").trust()
        train(Climber, tmp_path / "new", config=sent / "runs/a/config.yaml")
    assert is_trusted(sent / "runs/a")
    plant(sent, name)
    with pytest.raises(UsageError, match=f"new or changed files: .*{name}"):
        RunFolder(sent / "runs/a").config()


def test_a_folder_too_large_to_read_is_trusted_only_where_it_lies(project, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_ENTRIES", 1)
    assert is_trusted(project / "runs/a")
    run = shutil.copytree(project, tmp_path / "sent") / "runs/a"
    assert not is_trusted(run)
    RunFolder(run).trust()
    assert is_trusted(run)


def test_a_module_in_the_working_directory_is_trusted_by_its_contents(run, monkeypatch):
    monkeypatch.chdir(run)
    (run / "sent_module.py").write_text("from probes import Dial\n")
    rewrite(run, {"env": "sent_module:Dial"})
    assert not is_trusted(run) and "sent_module" not in sys.modules
    load_policy(run, trust=True)
    plant(run, "sent_module.py")
    assert not is_trusted(run)


def test_only_code_under_the_working_directory_imports_from_it(tmp_path, become, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["presets"])
    resolve("jaxrl_hier.agents:TD3"), resolve("optax:sgd"), resolve(named("Dial"))
    assert str(tmp_path) not in sys.path
    plant(tmp_path, "shared_by_tasks.py")
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/one.py").write_text("from shared_by_tasks import planted\n")
    assert resolve("tasks/one.py:planted")


@pytest.mark.parametrize("can_write", [True, False])
def test_a_job_resumes_on_a_node_with_another_home(tmp_path, become, can_write):
    settings = QUICK | {"env": named("Dial"), "env.kwargs.best": 0.1}
    source = str(tmp_path / "a/seed-0")
    for arm, own in [("a", {}), ("a", {"steps": 50}), ("b", {"init_from": source})]:
        home = become()
        if not can_write:
            (home / "jaxrl_hier").touch()
        assert Job(str(tmp_path / arm), [0], named("Climber"), settings | own, None)()
    assert [RunFolder(tmp_path / arm / "seed-0").last_step() for arm in "ab"] == [50, 25]


def test_trust_that_cannot_be_written_holds_for_the_process_and_says_so(run, become):
    (become() / "jaxrl_hier").touch()
    with pytest.warns(UserWarning, match="trust ends with this process"):
        RunFolder(run).trust()
    assert is_trusted(run)


def test_concurrent_writers_lose_no_trust(run, tmp_path):
    runs = [shutil.copytree(run, tmp_path / str(i)) for i in range(8)]
    for i, each in enumerate(runs):
        rewrite(each, {"env.kwargs.best": i})
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda x: RunFolder(x).trust(), runs))
    assert all(map(is_trusted, runs))
