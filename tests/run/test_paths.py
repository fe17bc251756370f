"""A run works at any legal path, and follows its project when that moves."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import probes
import pytest
from probes import Climber, Dial

from jaxrl_hier import UsageError, load_policy, train
from jaxrl_hier.run._storage import checkpoints, files, items
from jaxrl_hier.run._storage.checkpoints import Checkpoints
from jaxrl_hier.run._storage.folder import RunFolder, read_config_file
from jaxrl_hier.run._sweeps.spec import parse_sweep

pytestmark = pytest.mark.usefixtures("quick_runs")
QUICK = {"steps": 30, "eval.episodes": 0}
ARRAYS = {"x": np.arange(3.0, dtype=np.float32)}


def save(run):
    Checkpoints(run).save(5, 0.0, {"state": ARRAYS, "policy": ARRAYS}, {})


@pytest.mark.parametrize(
    "name",
    [
        "[old]/hidden=[64,64]",
        "a*b/c?",
        "{a,b} 100%20 #1 $HOME & 'c' \"d\"|e/~/f\n",
        "实验" * 42,
        "gs:/back\\slash/a.__lock",
        "a.orbax-checkpoint-tmp",
        os.fsdecode(b"caf\xe9"),
    ],
    ids=range(7),
)
def test_a_checkpoint_reads_back_from_any_path(tmp_path, name):
    save(tmp_path / name)
    assert Checkpoints(tmp_path / name).restore("state", ARRAYS).tree["x"].tolist() == [0, 1, 2]


def test_an_item_that_the_first_release_wrote_under_brackets_is_read(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "[old]/item", ARRAYS)
    assert items.read_item(tmp_path / "[old]/item")["x"].tolist() == [0, 1, 2]


def test_the_first_save_fails_if_it_cannot_be_read_back(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "read_item", lambda item: {})
    with pytest.raises(OSError, match=r"Cannot save step 5 .* cannot be read"):
        save(tmp_path)
    assert not Checkpoints(tmp_path).steps()


def test_only_files_that_are_open_for_writing_are_synced_as_windows_requires(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        os.write(descriptor, b"")  # this raises for a folder, or a file that is open for reading
        synced.append(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    files.replace(tmp_path / "run.json", b"{}")
    assert (tmp_path / "run.json").read_bytes() == b"{}" and len(synced) == 1
    save(tmp_path)
    assert Checkpoints(tmp_path).steps() == [5]


def test_a_name_that_is_too_long_is_refused_and_an_arm_s_is_shortened(tmp_path):
    with pytest.raises(UsageError, match="too long"):
        train(Climber, tmp_path / ("实" * 90), env=Dial)
    _, arms = parse_sweep({"preset": "td3", "arms": {"实" * 90 + x: {} for x in "ab"}})
    for arm in arms:
        (tmp_path / arm.folder).mkdir()
    assert [arm.name[-2:] for arm in arms] == ["实a", "实b"]


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    """A project with its own agent and environment, and a run that began beside a `.DS_Store`."""
    project = tmp_path_factory.mktemp("projects") / "[old] 项目"
    (project / "runs/a").mkdir(parents=True)
    (project / "runs/a/.DS_Store").touch()
    file = shutil.copy(probes.__file__, project / "mine.py")
    train(f"{file}:Climber", project / "runs/a", env=f"{file}:Dial", settings=QUICK)
    return project


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("is_first_release", [False, True])
def test_a_copied_project_uses_its_own_files(trained_project, tmp_path, is_first_release):
    project = shutil.copytree(trained_project, tmp_path / "new")
    run, env = project / "runs/a", f"{project}/mine.py:Dial"
    if is_first_release:
        record = json.loads((run / "run.json").read_text())
        del record["config_checksums"], record["path"]
        (run / "run.json").write_text(json.dumps(record))
    assert RunFolder(run).config().env.id == env
    assert read_config_file(run / "config.yaml", "td3")["env"]["id"] == env


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_renamed_project_trains_on_and_can_move_again(trained_project, tmp_path, monkeypatch):
    shutil.copytree(trained_project, tmp_path / "backup")
    monkeypatch.chdir(trained_project.rename(tmp_path / "renamed"))
    try:
        train("mine.py:Climber", "runs/a", env="mine.py:Dial", steps=40)
        moved = (tmp_path / "renamed").rename(tmp_path / "again")
        assert load_policy(moved / "runs/a").params.shape == (1,)
    finally:
        (tmp_path / "backup").rename(trained_project)
    (moved / "mine.py").write_text(Path(probes.__file__).read_text() + "# edited\n")
    with pytest.warns(UserWarning, match="again/mine.py.* has changed"):
        load_policy(moved / "runs/a")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_that_moves_alone_keeps_its_files_until_others_are_named(trained_project, tmp_path):
    run = shutil.copytree(trained_project / "runs/a", tmp_path / "archive/2026/a")
    assert RunFolder(run).config().env.id == f"{trained_project}/mine.py:Dial"
    file = shutil.copy(probes.__file__, tmp_path / "mine.py")
    text = (run / "config.yaml").read_text("utf-8")
    text = text[: text.index("  id:")] + f"  id: {file}:Dial\n" + text[text.index("  kwargs") :]
    (run / "config.yaml").write_text(text, "utf-8")
    assert RunFolder(run).config().env.id == f"{file}:Dial"
