"""What `export` writes can be read, is true, and appears whole or not at all."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import minari
import numpy as np
import pytest
from dataset_probes import Fed, Task, fed, frames, trained, written
from dataset_probes import store as store
from gymnasium import spaces
from minari.cli import app
from probes import box, contents
from typer.testing import CliRunner

from jaxrl_hier import UsageError, export
from jaxrl_hier.core import Step
from jaxrl_hier.run._datasets.staging import staged

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def run(tmp_path):
    return trained(tmp_path / "run")


def combined(name, *parts):
    minari.combine_datasets(
        [minari.load_dataset(x) if isinstance(x, str) else x for x in parts], name
    )
    return name


def test_the_action_repeat_survives_minari_s_tools(run, tmp_path):
    held = trained(tmp_path / "held", action_repeat=2)
    export(held, "toy/a-v0", episodes=3)
    export(held, "b-v0", episodes=1)
    export(run, "single-v0", episodes=1)
    for words in ("list local", "show toy/a-v0", "combine toy/a-v0 b-v0 --dataset-id ab-v0"):
        assert CliRunner().invoke(app, words).exit_code == 0
    assert minari.namespace.list_local_namespaces() == ["toy"]
    first, rest = minari.split_dataset(minari.load_dataset("ab-v0"), [1, 3])
    combined("some-v0", first, rest.filter_episodes(lambda x: x.id == rest[0].id))
    mixed = [combined("m-v0", "b-v0", "single-v0"), combined("n-v0", written(), "b-v0")]
    for name in ("toy/a-v0", "b-v0", "ab-v0", "single-v0"):
        minari.delete_dataset(name)
    steps, repeat = fed("some-v0")
    assert repeat == 2 and steps.reward.tolist() == [2, 1, 2, 1]
    for name in mixed:
        with pytest.raises(UsageError, match=r"action repeats \[1, 2\]"):
            fed(name)


def test_names_that_hdf5_cannot_hold_come_back(tmp_path, monkeypatch):
    keys = ["arm/angle", "arm", "/", "", ".", "..", "a\0b", "100%", "größe", "_index_0"]
    parts = {key: spaces.Box(i, i, (1,)) for i, key in enumerate(keys)}
    space = spaces.Dict(parts | {"a/b": spaces.Tuple([spaces.Dict({"c/d": spaces.Discrete(1)})])})
    monkeypatch.setattr(Task, "observation_space", space)
    monkeypatch.setattr(Task, "action_space", spaces.Dict({"arm/push": box(1, 1)}))
    monkeypatch.setattr(Task, "info", {"cost": 1, "cost/left": 2, ".": 3})
    export(trained(tmp_path / "run", signals=list(Task.info)), "arm-v0", episodes=1)
    stored = minari.load_dataset("arm-v0")[0].observations
    assert [stored[key][0, 0] for key in ("arm%2Fangle", "arm", "100%", "größe")] == [0, 1, 7, 8]
    steps, _ = fed("arm-v0", signals=list(Task.info))
    assert [steps.obs[key][0, 0] for key in keys] == list(range(len(keys)))
    assert steps.obs["a/b"][0]["c/d"].tolist() == [0] * 3 and list(steps.action) == ["arm/push"]
    assert {name: x[0] for name, x in steps.info.items()} == Task.info


def test_names_that_would_be_stored_alike_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Task, "observation_space", spaces.Dict({"a/b": box(1), "a%2Fb": box(1)}))
    with pytest.raises(UsageError, match="Rename one"):
        export(trained(tmp_path / "run"), "arm-v0", episodes=1)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict({1: box(1), 2: spaces.MultiBinary([2, 2])}),
        spaces.Tuple([spaces.Box(0, 1, (), np.float32), spaces.Box(0, 1, (2,), bool)]),
        spaces.Dict(none=box(0), image=frames(32, 32, 3)),
    ],
    ids=["numbers-as-keys", "scalar-and-flags", "empty-and-image"],
)
def test_unusual_spaces_come_back_exactly(space, tmp_path, monkeypatch):
    monkeypatch.setattr(Task, "observation_space", space)
    export(trained(tmp_path / "run"), "any-v0", episodes=1)
    first = jax.tree.map(lambda x: x[0], fed("any-v0")[0].obs)
    jax.tree.map(np.testing.assert_array_equal, first, Task().reset()[0])


def heavy():
    env = gymnasium.make("Pendulum-v1")
    env.unwrapped.g = 99
    return env


def limited():
    return gymnasium.wrappers.TimeLimit(Task(), 1)


@pytest.fixture
def registered(monkeypatch):
    for name, entry_point in {
        "Task-v0": "dataset_probes:Task",
        "Limited-v0": "toy_tasks:limited",
        "Unnamed-v0": Task,
    }.items():
        spec = gymnasium.envs.registration.EnvSpec(name, entry_point)
        monkeypatch.setitem(gymnasium.registry, name, spec)
    monkeypatch.setitem(sys.modules, "toy_tasks", sys.modules[__name__])


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"kwargs": {"g": 2.0}, "time_limit": 4}, 4),
        ({"kwargs": {"g": 2.0, "max_episode_steps": 3}}, 3),
    ],
)
def test_the_recovered_environment_is_the_run_s(settings, limit, tmp_path):
    export(trained(tmp_path / "run", "Pendulum-v1", **settings), "any-v0", episodes=1)
    dataset = minari.load_dataset("any-v0")
    recovered = dataset.recover_environment()
    assert recovered.unwrapped.g == 2 and recovered.spec.max_episode_steps == limit
    assert dataset.total_steps == limit


@pytest.mark.parametrize(
    ("env", "space", "settings", "is_attached"),
    [
        ("Task-v0", frames(16, 16, 3), {"pixels": "auto"}, True),
        ("Task-v0", frames(32, 32, 3), {"pixels": 16}, False),
        ("Task-v0", frames(16, 16, 3), {"frame_stack": 2}, False),
        ("Task-v0", frames(2), {"categorical": True}, False),
        ("Task-v0", spaces.Dict({"a/b": box(1)}), {}, False),
        ("Task-v0", box(1), {"action_repeat": 2}, False),
        ("Limited-v0", box(1), {"time_limit": 2}, False),
        ("Unnamed-v0", box(1), {}, False),
        (heavy, None, {"time_limit": 2}, False),
        ("MiniGrid-Empty-5x5-v0", None, {"time_limit": 2}, False),
        pytest.param("ALE/Pong-v5", None, {"time_limit": 2}, False, marks=pytest.mark.thorough),
    ],
)
@pytest.mark.usefixtures("registered")
def test_no_spec_of_another_task_is_attached(
    env, space, settings, is_attached, tmp_path, monkeypatch
):
    monkeypatch.setattr(Task, "observation_space", space)
    export(trained(tmp_path / "run", env, **settings), "any-v0", episodes=1)
    assert (minari.load_dataset("any-v0").env_spec is not None) == is_attached


class Unfinished(Fed):
    """Its replay has an episode that ended, one that a resume cut, and one that is going on."""

    def replay_steps(self, learner):
        x, no = np.zeros((5, 1), np.float32), np.zeros(5, bool)
        return Step(x, x, x[:, 0], x, np.arange(5) == 0, no, np.isin(range(5), [0, 1, 3]), {})


def test_an_episode_that_was_cut_is_truncated(tmp_path):
    export(trained(tmp_path / "run", agent=Unfinished), "cut-v0")
    flags = [[*x.terminations, *x.truncations] for x in minari.load_dataset("cut-v0")]
    assert flags == [[1, 0], [0, 0, 0, 1], [0, 0, 0, 1]]


def test_an_id_that_would_harm_the_store_is_refused(run, store):
    written("old-v0")
    (store / "link-v0").symlink_to("nowhere")
    before = contents(store)
    for name, cause in {
        "old-v0": "exists",
        "link-v0": "exists",
        "old-v0/new-v0": "is a dataset",
        "data/new-v0": "named data",
        "new-v01": "as new-v1",
        "aa//bb/new-v0": "as aa/bb/new-v0",
    }.items():
        with pytest.raises(UsageError, match=cause):
            export(run, name, episodes=1)
    assert contents(store) == before


def test_a_received_run_is_exported_once_it_is_trusted(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxrl_hier.run._storage.trust.facts.record_folder", lambda: tmp_path / "new"
    )
    with pytest.raises(UsageError, match="trust"):
        export(run, "demo-v0", episodes=1)
    assert export(run, "demo-v0", episodes=1, trust=True)["steps"] == 3


def test_the_store_may_have_a_relative_path(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "here")
    export(run, "demo-v0", episodes=1)
    assert fed("demo-v0")[0].reward.tolist() == [1, 1, 1]


def test_a_dataset_that_appears_meanwhile_is_kept(store):
    with pytest.raises(UsageError, match="meanwhile"), staged("toy/demo-v0") as folder:
        (folder / "data").mkdir()
        written("toy/demo-v0")
    assert minari.load_dataset("toy/demo-v0").total_steps == 2 and os.listdir(store) == ["toy"]


def test_ctrl_c_leaves_nothing(run, store, monkeypatch):
    def interrupt(self, action):
        raise KeyboardInterrupt

    monkeypatch.setattr(Task, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(run, "toy/demo-v0", episodes=1)
    assert os.listdir(store) == []


def in_a_subprocess(program):
    path = os.pathsep.join(map(str, Path(__file__).parents[1:3]))
    env = os.environ | {"PYTHONPATH": path, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    # Under a limit on the size of files, Python would cache truncated bytecode for later imports.
    command = [sys.executable, "-B", "-c", program]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.thorough
def test_the_next_export_removes_the_scraps_of_a_killed_one_alone(run, store):
    in_a_subprocess(
        "import os\nfrom jaxrl_hier.run._datasets.staging import staged\n"
        "with staged('dead-v0'): os._exit(9)"
    )
    assert len(os.listdir(store)) == 1
    with staged("live-v0"):
        export(run, "new-v0", episodes=1)
    assert sorted(os.listdir(store)) == ["live-v0", "new-v0"]


FULL_DISK = """
import resource, jaxrl_hier
for limit in (100, 3_000, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        jaxrl_hier.export({run!r}, "toy/big-v0", episodes=20)
    except OSError as error:
        print(error)
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform == "win32", reason="It cannot limit the size of a file.")
def test_a_full_disk_is_named_and_leaves_nothing(run, store):
    done = in_a_subprocess(FULL_DISK.format(run=str(run)))
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    cause = f"{os.strerror(errno.EFBIG)}, so {store / 'toy/big-v0'} was not written. Make room"
    assert done.stdout.count(cause) == 3 and os.listdir(store) == []
