"""Sizes past a stated limit are refused before a folder is made."""

import dataclasses
import functools

import numpy as np
import pytest
from probes import Climber

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.nested import flatten, merge
from jaxrl_hier.agents import TD3
from jaxrl_hier.run._config.limits import LIMITS
from jaxrl_hier.run._config.schema import check, preset_under

OBJECTIVES = ("overshooting", "cpc", "inverse", "l2", "ranking", "latent_prior")
FULL = {
    "hiro-repr": {},
    "hiro-plan": {},
    "hiro-explore": {},
    "planet": {f"agent.objectives.{name}.scale": 1 for name in OBJECTIVES},
    "ppo": {"agent.curiosity.weight": 1},
    "td3": {"agent.curiosity_steps": 10},
    "uvf": {"init_from": {"run": "other", "checkpoint": 100}},
}
"""Between them, these presets and settings have every built-in section."""


@functools.cache
def every_setting(preset):
    settings = flatten(dataclasses.asdict(check(preset_under(preset, FULL[preset]))))
    refused = ("agent.high.", "agent.representation.") if preset == "hiro-explore" else ()
    return {name: value for name, value in settings if not name.startswith(refused)}


@pytest.mark.parametrize("preset", FULL)
def test_every_size_has_a_limit(preset):
    for name, value in every_setting(preset).items():
        is_size = type(value) is int and name not in ("log_every", "eval.every", "snapshot_every")
        if is_size or name.endswith("hidden"):
            huge = 1e12 if is_size else [1e12]
            with pytest.raises(UsageError, match=name.rpartition(".")[2]):
                check(preset_under(preset, FULL[preset] | {name: huge}))


@pytest.mark.parametrize("preset", FULL)
def test_no_setting_takes_nan(preset):
    for name in (name for name, value in every_setting(preset).items() if type(value) is float):
        with pytest.raises(UsageError, match=name.rpartition(".")[2]):
            check(preset_under(preset, FULL[preset] | {name: np.nan}))


def test_every_limit_belongs_to_a_setting():
    assert set(LIMITS) <= {name.rpartition(".")[2] for x in FULL for name in every_setting(x)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"agent.capacity": 1e12}}, "capacity must be at most 2,000,000,000"),
        ({"settings": {"agent.capacity": 1e30}}, "capacity .* Lower it"),
        ({"settings": {"agent.capacity": 10**400}}, "capacity .* Lower it"),
        ({"settings": {"agent.hidden": [8] * 101}}, "number of layers"),
        ({"settings": {"agent.update_every": 1e6, "agent.updates_per_step": 100}}, "times"),
        ({"settings": {"env.num_envs": 1e5, "env.action_repeat": 1e4}}, "times"),
        ({"settings": {"env.kwargs.x": range(10**30)}}, "length of env.kwargs.x"),
        ({"settings": {"env.kwargs.x": np.broadcast_to(0, 10**12)}}, "size of env.kwargs.x"),
        ({"settings": {"x" + ".x" * 2000: 1}}, "32 levels"),
        ({"seeds": range(10**6)}, "at most 10,000 seeds"),
        ({"seeds": "0-4000000000"}, "at most 10,000 seeds"),
    ],
)
def test_a_size_past_its_limit_is_refused(tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.train("td3", tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_evaluation_and_an_audit_have_limits(tmp_path):
    with pytest.raises(UsageError, match="episodes must be at most 1,000,000"):
        jaxrl_hier.evaluate(tmp_path, episodes=10**12)
    with pytest.raises(UsageError, match="decisions must be at most 100,000"):
        jaxrl_hier.audit(tmp_path, decisions=10**12)


DOUBLING = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))
FILES = {
    "brackets": ("steps: " + "[" * 2000 + "]" * 2000, "32 levels"),
    "sections": ("".join(" " * i + "a:\n" for i in range(40)), "32 levels"),
    "cycle": ("a: &a [*a]", "32 levels"),
    "aliases": (DOUBLING, "number of values"),
    "bytes": ("#" * 1_000_001, "1,000,000 bytes"),
    "digits": ("steps: " + "9" * 5000, "digits"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_past_a_limit_is_refused(tmp_path, kind):
    (tmp_path / "big.yaml").write_text(FILES[kind][0])
    with pytest.raises(UsageError, match=FILES[kind][1]):
        jaxrl_hier.train("td3", tmp_path / "run", config=tmp_path / "big.yaml")


class Patient(Climber):
    @dataclasses.dataclass(frozen=True)
    class Config:
        horizon: int = 10**12
        low: TD3.Config = dataclasses.field(default_factory=TD3.Config)


def test_the_user_s_own_settings_have_no_limit():
    config = check(merge({"agent": Patient, "env": "Pendulum-v1", "env.kwargs.size": 10**12}))
    assert config.agent["horizon"] == config.env.kwargs["size"] == 10**12
    with pytest.raises(UsageError, match=r"agent\.low\.capacity must be at most"):
        check(merge({"agent": Patient, "env": "Pendulum-v1", "agent.low.capacity": 10**12}))
