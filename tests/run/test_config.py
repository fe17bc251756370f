import gymnasium
import pytest
from probes import named

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.nested import merge
from jaxrl_hier._settings.references import portable
from jaxrl_hier.run._config.presets import PRESETS
from jaxrl_hier.run._config.presets.preset import Preset
from jaxrl_hier.run._config.schema import EnvConfig, check, preset_settings, preset_under
from jaxrl_hier.run._config.yaml_io import read_settings
from jaxrl_hier.run._engine.make_env import make_env

CLEAN = "steps: 1000000\nagent:\n  low:\n    actor_lr: 0.002\n    hidden: [3, 4]\n"


def load(path, data):
    path.write_bytes(data)
    return check(merge(preset_settings("hiro"), read_settings(path)))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("  ", "\xa0\xa0").replace(": ", ":\xa0").encode(),
        CLEAN.replace("0.002", "2e-3").replace("1000000", "1_000_000").encode(),
        b"steps: 1e6  # long\nagent.low.actor_lr: .002\nagent.low:\n  hidden:\n  - 3\n  - 4",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    config = load(tmp_path / "config.yaml", data)
    assert repr(config.steps) == "1000000"
    assert (config.agent["low"]["actor_lr"], config.agent["low"]["hidden"]) == (0.002, [3, 4])
    assert (
        config.agent["low"]["discount"] == load(tmp_path / "e.yaml", b"").agent["low"]["discount"]
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# caf\xe9\n", "UTF-8"),
        (b"steps: [", "line 1"),
        (b"- 1", "setting: value"),
        (b"seed: 1\nseed: 2", "duplicate"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, data, cause):
    with pytest.raises(UsageError, match=cause):
        load(tmp_path / "config.yaml", data)


@pytest.mark.parametrize("preset", jaxrl_hier.presets())
def test_a_preset_is_complete_and_survives_a_second_check(preset):
    config = check(merge(preset_settings(preset)))
    assert check(merge(vars(config))) == config


def test_another_environment_drops_the_preset_s_keywords_and_nothing_else(monkeypatch):
    settings = {"env.id": "A-v0", "env.kwargs.g": 1, "agent.id": "a:A", "agent.rate": 2}
    monkeypatch.setitem(PRESETS, "mine", Preset("", settings))
    assert preset_under("mine", merge({"env": "A-v0"})) == merge(settings)
    assert preset_under("mine", merge({"env.kwargs.h": 3}, {"env": "B-v0", "agent": "b:B"})) == {
        "env": {"id": "B-v0", "kwargs": {"h": 3}},
        "agent": {"id": "b:B", "rate": 2},
    }


def wrapped_pendulum():
    return gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1"))


@pytest.mark.parametrize("limit", [20, 1000])
def test_a_time_limit_replaces_one_inside_other_wrappers(limit):
    env = make_env(EnvConfig(id=f"{__file__}:wrapped_pendulum", time_limit=limit))
    env.reset(seed=0)
    assert [env.step([0.0])[3] for _ in range(limit)].index(True) == limit - 1


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("hero", {}, "Did you mean hiro"),
        ("td3", {"env": "Pendulun-v1"}, "Unknown environment Pendulun-v1"),
        ("td3", {"env": "no_such_package:Env-v0"}, "Cannot import no_such_package"),
        ("td3", {"env": "missing.py:Env"}, "no file"),
        ("td3", {"env": named("Dail")}, "Did you mean Dial"),
        ("td3", {"env": "CartPole-v1"}, "discrete"),
        ("td3", {"env.kwargs.gravity": 1}, "gravity"),
        ("td3", {"agent.discont": 0.9}, "Did you mean agent.discount"),
        ("td3", {"agent.discount": 1.5}, "discount must be"),
        ("td3", {"agent.actor_lr": float("nan")}, "actor_lr must be"),
        ("td3", {"agent.capacity": 2 * 10**9, "env": named("HostDial")}, "GB of memory"),
        ("td3", {"agent.hidden": 64}, "takes a list"),
        ("td3", {"agent.l1_weight": 1}, "Lower l1_from"),
        ("td3", {"agent.state_parts": ["pixels"]}, "state_parts"),
        ("td3", {"env.kwargs.g": wrapped_pendulum}, "cannot be a function"),
        ("td3", {"steps": 0}, "steps must be 1 or more"),
        ("td3", {"steps": 2.5}, "steps must be a whole number"),
        ("td3", {"seed": -1}, "seed must be"),
        ("td3", {"env": named("Dial"), "video": True}, "Cannot render"),
        ("hiro", {"agent.relabel": "her"}, "'correction', 'fun' or 'none'"),
        ("hiro", {"agent.goal_space": lambda obs: obs}, "top level"),
        (named("Dial"), {"env": "Pendulum-v1"}, "not an agent"),
        (named("Climber"), {}, "No environment"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, preset, settings, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.train(preset, tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_our_own_classes_are_stored_under_their_public_names():
    assert portable(jaxrl_hier.agents.HIRO) == "jaxrl_hier.agents:HIRO"
    assert portable(jaxrl_hier.envs.PointMaze) == "jaxrl_hier.envs:PointMaze"


def test_a_subpackage_needs_no_import_of_its_own(monkeypatch):
    monkeypatch.delattr(jaxrl_hier, "replay")
    assert jaxrl_hier.replay.ReplayBuffer.__name__ == "ReplayBuffer"
