"""Action masks in a whole run: its checks, its datasets, and its loaded and exported policy."""

import dataclasses
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import minari
import numpy as np
import pytest
from dataset_probes import Fed, collected
from dataset_probes import store as store
from masked import WAYS, Gate, JaxGate, legal

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.core import Decision
from jaxrl_hier.run._checks.survey import describe_check
from jaxrl_hier.run._config.schema import check, preset_under
from jaxrl_hier.run._config.yaml_io import read_settings
from jaxrl_hier.run._storage.upgrade import upgraded


class Highest(Fed):
    obeys_masks = True

    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jnp.where(self.spec.action_mask(obs), jnp.arange(3), -1).argmax())


class Careless(Fed):
    obeys_masks = True


class Drawn(Gate):
    render_mode, resets = "rgb_array", 0

    def reset(self, **options):
        Drawn.resets += 1
        return super().reset(**options)

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


def trained(folder, way="info", **settings):
    settings = {"env.kwargs.way": way, "eval.episodes": 2} | settings
    return jaxrl_hier.train(Highest, folder, env=Drawn, steps=10, settings=settings, progress=False)


@pytest.mark.parametrize("way", WAYS)
def test_a_loaded_policy_takes_the_raw_observation_and_its_mask(way, tmp_path, no_pictures):
    run = trained(tmp_path, way)
    resets, policy = Drawn.resets, jaxrl_hier.load_policy(run)
    assert Drawn.resets == resets
    env = Gate(way, in_parts=True)
    obs, info = env.reset(seed=0)
    for _ in range(5):
        mask = env.action_masks() if way == "method" else info.get("action_mask")
        action = policy(obs, action_mask=mask)
        assert action == (1 if env.state == 2 else 2)
        obs, *_, info = env.step(action)
    with pytest.raises(UsageError, match=r"policy\(obs, action_mask="):
        policy(np.zeros(3))
    with pytest.raises(UsageError, match="forbids every action"):
        policy(np.zeros(3), action_mask=[0, 0, 0])


def test_a_masked_run_resumes_is_filmed_and_exports_its_policy(tmp_path, no_pictures):
    run = trained(trained(tmp_path / "run"), steps=20)
    assert jaxrl_hier.evaluate(run, episodes=1, video=tmp_path / "video.gif")["return_mean"] >= 2.5
    exported = jaxrl_hier.load_policy(run).export()
    state = np.zeros(exported.in_avals[0].shape, np.uint8)
    obs = {"observation": np.zeros(3, np.float32), "action_mask": np.int8([1, 0, 0])}
    assert exported.call(state, obs, 0.0, True)[0] == 0
    for settings in ({"env.action_masks": False}, {"env.kwargs.way": "nowhere"}):
        with pytest.raises(UsageError, match="the changed task has none"):
            jaxrl_hier.evaluate(run, settings=settings)


def test_an_agent_that_cannot_obey_refuses_unless_masks_are_off():
    with pytest.raises(UsageError, match=r"Fed cannot obey.*env\.action_masks to false"):
        jaxrl_hier.Training(Fed, env=Gate)
    with (
        jaxrl_hier.Training(Fed, env=Gate, settings={"env.action_masks": False}) as training,
        pytest.raises(UsageError, match="trained without masks"),
    ):
        training.policy()(np.zeros(3), action_mask=[1, 1, 0])


def test_only_runs_from_before_masks_ignore_them(tmp_path):
    stored = dataclasses.asdict(check(preset_under("ppo", {})))
    assert check(upgraded(stored)).env.action_masks
    assert check(upgraded(stored | {"env": {"id": "Taxi-v4"}})).env.action_masks
    for name in ("format-1", "format-2"):
        with zipfile.ZipFile(Path(__file__).parents[1] / f"released/{name}.zip") as runs:
            stored = read_settings(Path(runs.extract("td3/config.yaml", tmp_path)))
        assert upgraded(stored)["env"]["action_masks"] is False


@pytest.mark.parametrize(("way", "kind"), [("info", "bits"), ("method", "mixed")])
def test_check_plays_legally_and_names_the_mask(way, kind):
    result = jaxrl_hier.check_env(Gate, settings={"env.kwargs": {"way": way, "kind": kind}})
    assert result["action_mask"] == way and not result["breaches"]
    assert "Masked by" in describe_check(result) and "ppo" in result["presets"]


def test_check_agent_finds_an_illegal_action():
    with pytest.raises(UsageError, match="chose 0, which its action mask forbids"):
        jaxrl_hier.check_agent(Careless, env=JaxGate, settings={"env.num_envs": 8})


def fed(data, way):
    settings = {"env.kwargs.way": way}
    with jaxrl_hier.Training(Highest, env=Gate, data=data, settings=settings) as training:
        return jax.tree.map(lambda x: np.asarray(x)[:, 0], training._loop.data[0])


def assert_true_masks(steps):
    states = steps.obs["observation"].argmax(1)
    np.testing.assert_array_equal(
        steps.obs["action_mask"], [legal("discrete", x)[0] for x in states]
    )
    np.testing.assert_array_equal(steps.next_obs["action_mask"].any(1), ~steps.terminated)


def test_an_export_holds_the_masks_and_is_read_again(tmp_path, no_pictures):
    jaxrl_hier.export(trained(tmp_path / "run"), "gate-v0", episodes=2)
    assert minari.load_dataset("gate-v0")[0].observations["action_mask"].shape == (6, 3)
    assert_true_masks(fed("gate-v0", "method"))


def test_a_recorded_dataset_needs_masks_in_its_observations_or_infos():
    def record(name, way, **options):
        env = Gate(way)
        collected(env, ((env.state + 1) % 3 for _ in range(5)), name, **options)
        return name

    assert_true_masks(fed(record("infos-v0", "info", record_infos=True), "info"))
    assert_true_masks(fed(record("observed-v0", "observation"), "observation"))
    with pytest.raises(UsageError, match="record_infos=True"):
        fed(record("bare-v0", "info"), "info")
