import json
import subprocess
import sys

import pytest
from probes import named

from jaxrl_hier.run._cli import main
from jaxrl_hier.run._config.yaml_io import read_settings


def test_presets_come_one_a_line_with_the_name_first(capsys):
    assert main(["presets"]) == 0
    names = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert names >= {"td3", "uvf", "hiro", "hiro-point-maze"}


def test_help_does_not_load_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxrl_hier", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--out DIR" in result.stdout
    assert "jaxlib" not in result.stderr


def test_a_preset_s_help_explains_its_settings(capsys):
    assert main(["train", "hiro", "--help"]) == 0
    assert "--agent.period 10\n      A segment has this many steps" in capsys.readouterr().out


def test_train_takes_settings_as_flags_and_eval_prints_only_json(tmp_path, capsys):
    flags = "--steps 1e2 --agent.rate=1e-1 --env.time-limit 3 --env.kwargs.best -0.5".split()  # noqa: SIM905
    train = ["train", named("Climber"), "--env", named("HostDial"), "--out", str(tmp_path)]
    assert main([*train, *flags]) == 0
    assert str(tmp_path / "curve.png") in capsys.readouterr().out
    config = read_settings(tmp_path / "config.yaml")
    assert (config["steps"], config["agent"]["rate"]) == (100, 0.1)
    assert (config["env"]["time_limit"], config["env"]["kwargs"]) == (3, {"best": -0.5})

    assert main(["eval", str(tmp_path), "--episodes", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result) == ["step", "episodes", "return_mean", "return_std"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train hero --out DIR", "no preset"),
        ("train td3 --out DIR --agent.tau", "needs a value"),
        ("train td3 --out DIR --steps many", "steps must be a whole number"),
        ("train td3 --out DIR --config nowhere.yaml", "nowhere.yaml"),
        ("eval DIR", "no run"),
        ("eval DIR --episodes 0", "episodes must be positive"),
        ("eval DIR --fast", "--fast"),
    ],
)
def test_a_mistake_gives_status_2_and_a_few_lines(tmp_path, capsys, words, cause):
    assert main([str(tmp_path) if word == "DIR" else word for word in words.split()]) == 2
    out, error = capsys.readouterr()
    assert not out and cause in error and error.count("\n") < 4


def test_a_diverged_run_gives_status_1(tmp_path, capsys):
    flags = ["--env", named("Dial"), "--out", str(tmp_path), "--agent.diverge_at", "30"]
    assert main(["train", named("Climber"), *flags]) == 1
    assert "my/loss became non-finite at step 30" in capsys.readouterr().err
