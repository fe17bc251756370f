"""A dataset passes the checks and adapters of an environment, and runs none of its own code."""

import dataclasses
import io

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from dataset_probes import Task, collected, edit_metadata, fed, frames, written
from dataset_probes import store as store
from gymnasium import spaces
from gymnasium.envs.registration import WrapperSpec
from PIL import EpsImagePlugin, Image
from probes import Lamp, box

from jaxrl_hier import UsageError

STILL = np.zeros((3, 1), np.float32)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (frames(1), [300]),
        (frames(1), [0.75]),
        (frames(1), [-1]),
        (spaces.Discrete(3), 7),
        (spaces.Discrete(3), 1.5),
        (spaces.Discrete(3, start=1), 0),
        (spaces.MultiDiscrete([3]), [3]),
        (spaces.MultiBinary(1), [2]),
        (spaces.Box(0, 2**50, (1,), np.int64), [2**40]),
        (box(1, dtype=np.float64), [1e300]),
    ],
    ids=str,
)
@pytest.mark.parametrize(("kind", "count"), [("observation", 3), ("action", 2)])
def test_a_value_that_its_space_cannot_hold_is_refused(space, value, kind, count, monkeypatch):
    monkeypatch.setattr(Task, f"{kind}_space", spaces.Dict(part=space))
    data = written(**{f"{kind}s": {"part": np.array([value] * count)}})
    with pytest.raises(UsageError, match=rf"Episode 0 .* {kind}\['part'\] must") as refusal:
        fed(data)
    assert f"the dataset has {np.ravel(value)[0]}. Correct the dataset" in str(refusal.value)


@pytest.mark.parametrize(
    ("changes", "signals", "cause"),
    [
        ({"rewards": [1e300, 0]}, [], "reward must be one real number"),
        ({"rewards": np.ones((2, 2))}, [], "reward must be one real number"),
        ({"terminations": [0.5, 1]}, [], "terminated must be True or False.* 0.5"),
        ({"truncations": [0, 2]}, [], "truncated must be True or False.* 2"),
        ({"truncations": [False]}, [], r"truncations of shape \(1,\)"),
        ({"actions": np.full((2, 1), 6.0)}, [], "the action 6, outside Box"),
        ({"infos": {"cost": [0, 1, 1e300]}}, ["cost"], r"info\['cost'\]"),
        ({"infos": {"cost": ["0", "1", "2"]}}, ["cost"], r"info\['cost'\]"),
        ({"infos": {"cost": [0, 1, 2, 3]}}, ["cost"], r"infos of cost of shape \(4,\)"),
        ({"infos": {"success": [0, 0, 7]}}, ["success"], "from 0 to 1.* 7"),
        ({}, ["cost"], "env.signals names cost"),
    ],
)
def test_rewards_flags_and_signals_are_checked_too(changes, signals, cause):
    with pytest.raises(UsageError, match=cause):
        fed(written(**changes), signals=signals)


def test_values_that_lose_nothing_are_converted(monkeypatch):
    monkeypatch.setattr(Task, "observation_space", frames(1))
    infos = {"cost": [9, 1, 2], "gain": [3, 4], "arm/effort": [9, 5, 6]}
    changes = {"observations": np.array([0.0, 7.0, 255.0]), "terminations": [0, 0], "infos": infos}
    steps, _ = fed(written(**changes, actions=np.array([[1 + 3e-7], [-1]])), signals=list(infos))
    assert steps.next_obs.dtype == np.uint8 and steps.next_obs.tolist() == [[7], [255]]
    assert steps.action.tolist() == [[1], [-1]] and steps.truncated.tolist() == [False, True]
    assert [steps.info[name].tolist() for name in infos] == [[1, 2], [3, 4], [5, 6]]


def test_a_minigrid_dataset_gives_its_codes_and_its_success():
    env = gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0")
    mission = spaces.Text(99, charset="abcdefghijklmnopqrstuvwxyz ")
    space = spaces.Dict(env.observation_space.spaces | {"mission": mission})
    episode = collected(env, [2, 2, 1, 2, 2], observation_space=space)
    steps, _ = fed("demo-v0", "MiniGrid-Empty-5x5-v0", signals=["success"])
    assert steps.obs.keys() == {"direction", "image"}
    assert (steps.next_obs["image"] == episode.observations["image"][1:]).all()
    assert steps.info["success"].tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_normalised_data_is_refused(wrapper):
    collected(getattr(gymnasium.wrappers, wrapper)(gymnasium.make("Pendulum-v1")), STILL)
    with pytest.raises(UsageError, match=f"recorded through {wrapper}"):
        fed("demo-v0", "Pendulum-v1")


def test_categorical_data_is_read_as_codes(monkeypatch):
    monkeypatch.setattr(Task, "observation_space", spaces.Box(1, 4, (1,), np.int64))
    steps, _ = fed(written(observations=np.array([[1], [4], [2]])), categorical=True)
    assert steps.next_obs.tolist() == [[4], [2]]
    with pytest.raises(UsageError, match="dataset has 5"):
        fed(written("bad-v0", observations=np.array([[1], [5], [2]])), categorical=True)


@pytest.mark.parametrize(("side", "pixels"), [(32, 16), (16, 32), (32, None), (32, "auto")])
def test_images_are_resized_and_stacked_as_the_environment_s_are(side, pixels, monkeypatch):
    """The left half of each frame has a brightness of its own."""
    space = spaces.Dict(eye=frames(side, side, 3), joint=box(1))
    monkeypatch.setattr(Task, "observation_space", space)
    eye = np.zeros((3, side, side, 3), np.uint8)
    eye[:, :, : side // 2] = np.array([10, 20, 30])[:, None, None, None]
    steps, _ = fed(written(observations={"eye": eye, "joint": STILL}), pixels=pixels, frame_stack=3)
    side = pixels if isinstance(pixels, int) else side
    expected = np.zeros((2, 3, side, side, 3))
    expected[:, :, :, : side // 2] = np.array([[10, 10, 20], [10, 20, 30]])[..., None, None, None]
    assert (steps.next_obs["eye"] == expected).all()
    assert (steps.obs["eye"][1] == expected[0]).all()


def test_rendered_frames_are_shrunken_and_never_enlarged(monkeypatch):
    monkeypatch.setattr(Task, "observation_space", frames(24, 24, 3))
    data = written(observations=np.full((3, 24, 24, 3), 5, np.uint8))
    steps, _ = fed(data, Lamp, pixels=16)
    assert steps.obs.shape == (2, 16, 16, 3) and (steps.obs == 5).all()
    with pytest.raises(UsageError, match=r"\(24, 24, 3\).*\n.*\(32, 32, 3\)"):
        fed(data, Lamp, pixels=32)


def test_jpeg_images_are_those_that_minari_reads(monkeypatch):
    monkeypatch.setattr(Task, "observation_space", frames(32, 32, 3))
    episode = collected(Task(), STILL)
    assert (fed("demo-v0")[0].next_obs == episode.observations[1:]).all()


def replace_observations(store, make):
    with h5py.File(store / "demo-v0/data/main_data.hdf5", "a") as file:
        del file["episode_0/observations"]
        make(file["episode_0"], "observations")


def test_an_image_in_postscript_is_not_interpreted(store, monkeypatch):
    monkeypatch.setattr(Task, "observation_space", frames(32, 32, 3))
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_, **__: pytest.fail("It ran."))
    collected(Task(), STILL)
    Image.new("RGB", (32, 32)).save(program := io.BytesIO(), "EPS")
    rows = [np.frombuffer(program.getvalue(), np.uint8)] * 4
    replace_observations(store, lambda group, name: group.create_dataset(name, data=rows))
    with pytest.raises(UsageError, match="cannot be read"):
        fed("demo-v0")


@pytest.mark.parametrize("way", ["link", "storage"])
def test_a_dataset_cannot_take_its_numbers_from_another_file(way, store, tmp_path):
    def make(group, name):
        if way == "link":
            group[name] = h5py.ExternalLink(private, "x")
        else:
            group.create_dataset(name, (3, 1), np.uint8, external=[(private, 0, 3)])

    with h5py.File(private := tmp_path / "private", "w") as file:
        file["x"] = STILL
    written()
    replace_observations(store, make)
    with pytest.raises(UsageError, match="'episode_0/observations' is a link"):
        fed("demo-v0")


@pytest.mark.parametrize("missing", [None, "observation_space", "action_space"])
@pytest.mark.parametrize("place", ["entry_point", "wrapper"])
def test_no_code_runs_that_the_metadata_names(missing, place, store, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("open(__file__ + '.ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    collected(env := gymnasium.make("Pendulum-v1"), STILL)
    wrappers = (WrapperSpec("Wrapper", "stranger:Wrapper", {}),)
    changes = {"additional_wrappers": wrappers} if place == "wrapper" else {place: "stranger:Env"}
    spec = dataclasses.replace(env.spec, **changes).to_json()
    edit_metadata(store, "demo-v0", env_spec=spec, eval_env_spec=spec, **{missing or "": None})
    if missing:
        with pytest.raises(UsageError, match=f"does not state its {missing}.* would run its code"):
            fed("demo-v0", "Pendulum-v1")
    else:
        assert len(fed("demo-v0", "Pendulum-v1")[0].reward) == 3
    assert not (tmp_path / "stranger.py.ran").exists()


def test_missing_spaces_come_from_the_run_s_environment_or_from_a_copy(store):
    episode = collected(gymnasium.make("Pendulum-v1"), STILL)
    edit_metadata(store, "demo-v0", observation_space=None, action_space=None)
    assert (fed("demo-v0", "Pendulum-v1")[0].obs == episode.observations[:-1]).all()
    with pytest.raises(UsageError, match="combine_datasets"):
        fed("demo-v0", "Pendulum-v1", kwargs={"g": 1.0})
    minari.combine_datasets([minari.load_dataset("demo-v0")], "copy-v0")
    assert len(fed("copy-v0", "Pendulum-v1", kwargs={"g": 1.0})[0].reward) == 3


def test_a_repeat_in_the_metadata_holds_for_combinations_too(store):
    for name, repeat in {"a-v0": 3, "b-v0": 3, "c-v0": 2.5}.items():
        edit_metadata(store, written(name), action_repeat=repeat)
    minari.combine_datasets([*map(minari.load_dataset, ("a-v0", "b-v0"))], "ab-v0")
    assert fed("a-v0")[1] == fed("ab-v0")[1] == 3
    with pytest.raises(UsageError, match=r"whole number.*2\.5"):
        fed("c-v0")
