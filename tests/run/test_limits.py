"""Sizes past a stated limit are refused before a folder is made."""

import contextlib
import dataclasses
import math
import re

import flax.linen as nn
import numpy as np
import pytest
from probes import Climber

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.bounds import Checked, checked
from jaxrl_hier._settings.building import section_types
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.curiosity import CuriosityConfig
from jaxrl_hier.run._config.schema import RunConfig, check, preset_under
from jaxrl_hier.run._sweeps.spec import Options

UNLIMITED = ("RunConfig.log_every", "RunConfig.snapshot_every", "EvalConfig.every", "Options.seeds")


def config_classes():
    """Return each public dataclass that has a default for every field, and every section."""
    packages = ("agents", "actor_critic", "curiosity", "planning", "world_model")
    public = [getattr(p, x) for p in map(jaxrl_hier.__getattr__, packages) for x in p.__all__]
    found = [RunConfig, Options]
    for cls in (getattr(x, "Config", x) for x in public):
        if dataclasses.is_dataclass(cls) and not issubclass(cls, nn.Module):
            with contextlib.suppress(TypeError):
                found.append(type(cls()))
    for cls in found:
        found += [x for field in dataclasses.fields(cls) for x in section_types(field)]
    return [*dict.fromkeys(found)]


def admits(cls, field, value):
    with contextlib.suppress(UsageError):
        return not issubclass(cls, Checked) or checked("", value, field.type) is not None
    return False


def test_every_size_has_a_limit_and_no_number_may_be_nan():
    unbounded = []
    for cls, field in ((x, field) for x in config_classes() for field in dataclasses.fields(x)):
        name = f"{cls.__name__}.{field.name}"
        kinds = re.sub(r"(Callable|dict|tuple)\[.*", "", str(field.type))
        slips = [10**12] * ("int" in re.findall(r"\w+", kinds)) + [math.nan] * ("float" in kinds)
        slips += [[10**12], [8] * 1000] * field.name.endswith("hidden")
        unbounded += [name for x in slips if name not in UNLIMITED and admits(cls, field, x)]
        if slips and field.default is not dataclasses.MISSING:
            assert checked(name, field.default, field.type) == field.default
    assert not unbounded


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("size", 0, "1 or more"),
        ("size", 2.5, "a whole number"),
        ("size", 10**5000, "at most 100,000"),
        ("size", np.True_, "a whole number"),
        ("lr", 0, "above 0"),
        ("lr", math.inf, "finite"),
        ("lr", True, "a number"),
        ("features", "icm", "one of 'random'"),
    ],
    ids=range(8),
)
def test_a_config_that_is_built_in_python_is_checked(name, value, cause):
    with pytest.raises(UsageError, match=f"{name} must be {cause}"):
        CuriosityConfig(**{name: value})


def test_a_config_holds_plain_numbers_and_can_be_hashed():
    config = CuriosityConfig(size=np.int64(8), lr=np.float32(0.5), batch_size=1e3)
    assert repr((config.size, config.lr, config.batch_size)) == "(8, 0.5, 1000)"
    assert hash(dataclasses.replace(config, size=8.0)) == hash(config)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 1e30}, "steps must be at most 2,000,000,000"),
        ({"steps": 10**400}, "steps must be at most"),
        ({"env.num_envs": 1e5, "env.action_repeat": 1e4}, "times"),
        ({"env.kwargs.x": range(10**30)}, "length of env.kwargs.x"),
        ({"env.kwargs.x": np.broadcast_to(0, 10**12)}, "size of env.kwargs.x"),
        ({"x" + ".x" * 2000: 1}, "32 levels"),
        ({"agent.capacity": 1e12}, "agent.capacity must be at most 2,000,000,000"),
        ({"agent.hidden": [8] * 101}, "agent.hidden .* at most 100 items"),
    ],
)
def test_a_size_past_its_limit_is_refused(settings, cause):
    with pytest.raises(UsageError, match=cause):
        check(preset_under("td3", settings))


def test_a_product_of_sizes_past_its_limit_is_refused():
    with pytest.raises(UsageError, match="candidates times horizon"):
        check(preset_under("planet-search", {"agent.planner.candidates": 2e6}))
    with pytest.raises(UsageError, match="update_every times"):
        jaxrl_hier.Training(
            "td3", settings={"agent": {"update_every": 1e6, "updates_per_step": 100}}
        )


@pytest.mark.parametrize("seeds", [range(10**12), "0-4000000000"])
def test_too_many_seeds_are_refused(tmp_path, seeds):
    with pytest.raises(UsageError, match="at most 10,000 seeds"):
        jaxrl_hier.train("td3", tmp_path / "run", seeds=seeds)
    assert not (tmp_path / "run").exists()


def test_an_evaluation_and_an_audit_have_limits(tmp_path):
    with pytest.raises(UsageError, match="episodes must be at most 1,000,000"):
        jaxrl_hier.evaluate(tmp_path, episodes=10**12)
    with pytest.raises(UsageError, match="decisions must be at most 100,000"):
        jaxrl_hier.audit(tmp_path, decisions=10**12)


DOUBLING = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))
FILES = {
    "brackets": ("steps: " + "[" * 600 + "]" * 600, "32 levels"),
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnCuriosity(CuriosityConfig):
    size: int = 4
    horizon: int = 10**12


class Patient(Climber):
    @dataclasses.dataclass(frozen=True)
    class Config:
        steps: int = 10**12
        bonus: OwnCuriosity = OwnCuriosity()


def test_the_user_s_own_settings_have_no_limit_and_inherited_ones_keep_theirs():
    settings = {"agent": Patient, "env": "Pendulum-v1", "env.kwargs.size": 10**12}
    config = check(merge(settings))
    assert config.agent["steps"] == config.agent["bonus"]["horizon"] == 10**12
    assert config.env.kwargs["size"] == 10**12
    for name in ("size", "hidden_size"):
        with pytest.raises(UsageError, match=rf"agent\.bonus.*{name} must be at most"):
            check(merge(settings, {f"agent.bonus.{name}": 10**12}))
