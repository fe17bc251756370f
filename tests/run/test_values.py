"""A value means what its writer meant, in a file, in a flag and in Python, or is refused."""

import dataclasses
import math
from pathlib import Path
from typing import Literal

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from probes import Climber, HostDial, named

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.building import build
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.run._cli import _settings, main
from jaxrl_hier.run._config.schema import check, preset_under
from jaxrl_hier.run._config.seed_lists import seed_list
from jaxrl_hier.run._config.yaml_io import dump_settings, read_settings


def factory(
    negate=False,
    mode="on",
    limit=None,
    country: str | None = None,
    size: int = 3,
    sides: tuple[int, ...] = (),
    **others,
):
    return HostDial()


class Labelled(Climber):
    @dataclasses.dataclass(frozen=True)
    class Config:
        label: str = ""
        switch: Literal["on", "off", "auto"] = "auto"
        cache: bool | str = False
        mode: object = "on"
        sizes: tuple[int, ...] = ()
        extras: dict = dataclasses.field(default_factory=dict)


@pytest.fixture(params=["file", "flag"])
def meaning(request, tmp_path):
    """Return what a setting holds after its text went through a config file or a flag."""

    def read(name, text, preset="td3"):
        file = tmp_path / "mine.yaml"
        file.write_text(f"{name}: {text}\n", encoding="utf-8")
        given = read_settings(file) if request.param == "file" else _settings([f"--{name}", text])
        settings = merge({"env": f"{__file__}:factory"}, given)
        value = dataclasses.asdict(check(preset_under(preset, settings)))
        for part in name.split("."):
            value = value[part]
        return value

    return read


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        *(("env.kwargs.negate", word, False) for word in ("no", "No", "OFF", "false", "n")),
        *(("env.kwargs.other", word, True) for word in ("yes", "on", "True")),
        ("env.kwargs.other", "[no, {deep: off}, y]", [False, {"deep": False}, "y"]),
        ("env.kwargs.other", "'no'", "no"),
        ("env.kwargs.other", "None", None),
        ("env.kwargs.other", "none", "none"),
        ("env.kwargs.other", "-inf", -math.inf),
        ("env.kwargs.other", "1e3", 1000.0),
        ("env.kwargs.other", ".5e3", 500.0),
        ("env.kwargs.other", "2020-13-45", "2020-13-45"),
        ("env.kwargs.other", "2020-01-02", "2020-01-02"),
        ("env.kwargs.other", "4:00:00", "4:00:00"),
        ("env.kwargs.other", "0-4", "0-4"),
        ("env.kwargs.mode", "off", "off"),
        ("env.kwargs.mode", "1.50", 1.5),
        ("env.kwargs.country", "NO", "NO"),
        ("env.kwargs.country", "007", "007"),
        ("env.kwargs.country", "'1.10'", "1.10"),
        ("env.kwargs.limit", "none", None),
        ("env.kwargs.limit", "1e3", 1000.0),
        ("env.kwargs.sides", "[1e1, 064]", [10, 64]),
        ("env.kwargs.size", "010", 10),
        ("env.kwargs.size", "1e3", 1000),
        ("video", "no", False),
        ("seed", "010", 10),
        ("env.time_limit", "None", None),
        ("env.time_limit", "'1e3'", 1000),
        ("env.time_limit", "1_000", 1000),
        ("agent.actor_optimizer.kwargs.nesterov", "no", False),
        ("agent.hidden", "[1e2, 064]", [100, 64]),
        ("agent.actor_lr", "3E-4", 0.0003),
    ],
)
def test_a_value_is_read_as_its_setting_needs(meaning, name, text, expected):
    value = meaning(name, text)
    assert (repr(value), type(value)) == (repr(expected), type(expected))


def test_the_settings_of_a_user_s_agent_are_read_by_their_types(meaning):
    agent = f"{__file__}:Labelled"
    assert meaning("agent.label", "no", agent) == "no"
    assert meaning("agent.switch", "off", agent) == "off"
    assert meaning("agent.extras.noisy", "off", agent) is False
    assert meaning("agent.cache", "no", agent) is False
    assert meaning("agent.mode", "off", agent) == "off"
    assert meaning("agent.sizes", "[1e2, 064]", agent) == [100, 64]
    with pytest.raises(UsageError, match=r"agent\.sizes .* takes a number"):
        meaning("agent.sizes", "[1, true]", agent)
    with pytest.raises(UsageError, match=r"agent\.label .* in quotes"):
        meaning("agent.label", "1.10", agent)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        *(("steps", x, "steps .* number") for x in ("0-4", "1:30", "2020-13-45", "true", "10k")),
        *(("steps", x, "steps .* number") for x in ("1,000", "1 000", "yes")),
        *(("agent.discount", x, "discount") for x in ("0,99", "99%", "nan")),
        ("env.time_limit", "none", "write null"),
        ("env.kwargs.country", "1.10", "country .* in quotes"),
        ("env.kwargs.size", "1,000", "size .* several ways"),
        ("agent.actor_optimizer.kwargs.b2", "0,99", "b2 .* several ways"),
        ("agent.hidden", "[1,024]", "one number or two"),
        ("env.kwargs.other", "010", "several ways"),
        ("env.kwargs.other", "(1, 2)", r"a list like \[1, 2\]"),
        ("video", "maybe", "boolean"),
    ],
)
def test_an_unclear_value_is_refused(meaning, name, text, cause):
    with pytest.raises(UsageError, match=cause):
        meaning(name, text)


@pytest.mark.parametrize("value", ["0-4", True])
def test_python_gets_the_same_checks(value):
    with pytest.raises(UsageError, match=r"seed .* number"):
        check(preset_under("td3", {"seed": value}))


@pytest.mark.parametrize(("name", "text"), [("negate", "false"), ("size", "3")])
def test_text_in_place_of_a_switch_or_a_number_is_refused(name, text):
    with pytest.raises(UsageError, match="without quotes"):
        check(preset_under("td3", merge({"env": factory, f"env.kwargs.{name}": text})))


@hypothesis.given(
    strategies.text("01.e-+_:, noNO", max_size=6) | strategies.floats(allow_nan=False)
)
@hypothesis.example("no")
@hypothesis.example("None")
@hypothesis.example("010")
@hypothesis.example("2020-01-02")
def test_what_a_run_writes_reads_back_the_same(tmp_path_factory, value):
    file = tmp_path_factory.getbasetemp() / "copy.yaml"
    file.write_text(dump_settings({"env": {"kwargs": {"x": value}}}))
    assert check(preset_under("td3", read_settings(file))).env.kwargs == {"x": value}


def test_a_section_is_switched_on_by_an_entry_and_off_by_null():
    @dataclasses.dataclass(frozen=True)
    class Section:
        a: int = 1
        b: int = 2

    @dataclasses.dataclass(frozen=True)
    class Config:
        off: Section | None = None
        on: Section | None = Section(b=3)

    assert build(Config, {"off.a": 5, "on.a": 6}, "") == Config(Section(5, 2), Section(6, 3))
    assert build(Config, merge({"on.a": 6}, {"on": None}), "") == Config(None, None)


def test_a_stored_run_keeps_the_text_that_it_trained_with(tmp_path):
    (tmp_path / "run.json").touch()
    (tmp_path / "config.yaml").write_text("env:\n  kwargs:\n    x: no\n")
    config = check(preset_under("td3", read_settings(tmp_path / "config.yaml")))
    assert config.env.kwargs == {"x": "no"}


def test_a_setting_that_a_file_gives_twice_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("agent.tau: 0.1\nagent:\n  tau: 0.2\n")
    with pytest.raises(UsageError, match=r"agent\.tau has a duplicate"):
        read_settings(tmp_path / "mine.yaml")


def test_flags_survive_the_shell():
    flags = ["--a", "[1,", "2]", "--b=x: y #z", "--c", "[old]/env.py:Env", "--d", "-1", "2"]
    assert _settings(flags) == {"a": [1, 2], "b": "x: y #z", "c": "[old]/env.py:Env", "d": [-1, 2]}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("0-4", [0, 1, 2, 3, 4]),
        (["7", "1-2"], [7, 1, 2]),
        ("0,2, 5-6", [0, 2, 5, 6]),
        (np.arange(2), [0, 1]),
        (["010", 2.0], [10, 2]),
    ],
)
def test_seeds_may_be_ranges(given, expected):
    assert seed_list(given) == expected


@pytest.mark.parametrize("given", ["4-0", "0..4", "1,000", "0-2,2", [1.5], [True], [-1], []])
def test_unclear_seeds_are_refused(tmp_path, given):
    with pytest.raises(UsageError, match="seeds"):
        jaxrl_hier.train("td3", tmp_path / "run", seeds=given)


@pytest.mark.parametrize(
    ("preset", "name", "advice"),
    [
        ("td3", "agent.low_relabel", r"belongs to another agent \(HIRO"),
        ("td3", "agent.banana", r"banana\. `jaxrl-hier train PRESET --help`"),
        ("td3", "agent.lr", r"Did you mean agent\.actor_lr or agent\.critic_lr"),
        ("td3", "discount", r"Did you mean agent\.discount\?"),
        ("td3", "agent.steps", r"Did you mean steps or"),
        ("td3", "time_limit", r"Did you mean env\.time_limit\?"),
        ("td3", "eval.episode", r"Did you mean eval\.episodes\?"),
        ("ppo", "agent.actor_objectives.x.id", r"another agent .* Did you mean agent\.objectives"),
        ("td3", "agent.low.discount", r"Did you mean agent\.discount\?"),
        ("td3", "eval.time_limit", r"Did you mean env\.time_limit\?"),
        ("hiro", "agent.discount", r"agent\.low\.discount or agent\.high\.discount"),
    ],
)
def test_advice_on_an_unknown_setting_is_sensible(preset, name, advice):
    with pytest.raises(UsageError, match=advice):
        check(preset_under(preset, {name: 1}))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--config a.yaml --config b.yaml", "given 2 times"),
        ("--agent.hidden 64, 64", "commas"),
        ("--env A --env.id B", "not both"),
    ],
)
def test_flags_that_would_lose_a_value_are_refused(tmp_path, capsys, words, cause):
    assert main(["train", named("Climber"), "--out", str(tmp_path / "run"), *words.split()]) == 2
    assert cause in capsys.readouterr().err and not Path(tmp_path / "run").exists()
