"""The manual's examples run as they are written."""

import functools
import importlib
import re
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from harness import build
from probes import Climber, named

import jaxrl_hier
from jaxrl_hier.run import _cli
from jaxrl_hier.run._config.schema import check, preset_under
from jaxrl_hier.run._config.yaml_io import read_settings
from jaxrl_hier.run._sweeps.spec import parse_sweep

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(page, marker):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    (block,) = (block for block in blocks if marker in block)
    return block


@pytest.mark.parametrize("library", ["flax.linen", "nnx", "equinox"])
def test_a_network_library(library):
    names, page = {}, "network-libraries.md"
    exec(example(page, "def update") + example(page, f"import {library}"), names)
    # Inputs are all 1, so a linear critic gives the sum of its parameters.
    values = [sum(x.sum() for x in jax.tree.leaves(critic)) for critic in names["networks"][1:]]
    assert float(names["metrics"]["value"]) == pytest.approx(float(sum(values)) / 2, abs=0.01)


def test_the_term_in_a_pure_update():
    names = {}
    exec(example("loss-terms.md", "class Smooth") + example("loss-terms.md", "config ="), names)
    assert names["config"].actor_objectives["smooth"] == {"id": names["Smooth"], "scale": 0.1}


def test_the_own_critic():
    Path("mine.py").write_text(example("customising.md", "class ResidualCritic"))
    _, loop = build("td3", named("Reach"), {"agent.critic": "mine.py:ResidualCritic"})
    critic = loop.shapes().learner.actor_critic.critics[0]
    assert (64, 256) in [x.shape for x in jax.tree.leaves(critic)]


def test_looking_inside_a_run(monkeypatch):
    """With an empty replay, as tests/agents/test_inspection.py checks the values."""
    level = {"hidden": [4], "capacity": 200}
    _, loop = build("hiro", named("Reach"), {"agent": {"low": level, "high": level}})
    shapes = jax.eval_shape(loop.agent.init, jax.random.key(0))
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    run = mock.Mock(agent=loop.agent, state=zeros)
    monkeypatch.setattr(jaxrl_hier, "load_run", lambda path: run)
    names = {}
    exec(example("customising.md", "load_run("), names)
    assert names["values"].shape == names["rightward"].shape == (0, 2)


def test_the_agent_on_the_environment(tmp_path):
    file, agent = tmp_path / "mine.py", example("extending.md", "class BestSoFar")
    file.write_text(example("environments.md", "Slider") + agent)
    exec(example("extending.md", "check_agent"), {})
    run = jaxrl_hier.train(f"{file}:BestSoFar", tmp_path / "run", env=f"{file}:Slider", steps=100)
    assert jaxrl_hier.evaluate(run)["step"] == 100


def test_the_plan():
    names = {}
    exec(example("planning.md", "model_score(step"), names)
    assert names["plan"][:, 0].tolist() == pytest.approx([-1, -1, -0.5, 0], abs=0.02)


def test_the_controllers():
    names = {}
    exec(example("mpc.md", "speed_limit"), names)
    assert names["x"].tolist() == pytest.approx([3, 0], abs=0.05)
    exec(example("mpc.md", "make_simulator"), names)
    assert names["controller"].info.states.shape == (15, 3)


def test_the_bonus():
    names = {}
    exec(example("curiosity.md", "Curiosity("), names)
    assert names["bonus"][2] > 100 * names["bonus"][:2].max()


def test_the_distribution():
    names = {}
    exec(example("distributions.md", "for_space"), names)
    assert names["entropy"].tolist() == pytest.approx([1.09861 + 0.66980] * 7, abs=1e-4)


def test_the_objective_and_the_head(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(example("world-models.md", "Slowness") + example("planning.md", "Smooth"))
    settings = {"objectives.slow.id": f"{file}:Slowness", "heads.energy.target": f"{file}:energy"}
    settings["plan_objectives.smooth.id"] = f"{file}:Smooth"
    _, loop = build("planet", "Pendulum-v1", {"agent": settings})
    assert {"model/slow/jump", "model/energy/mse"} <= set(loop.shapes().metrics.totals)


def test_the_readme():
    """With too few steps to learn, as the presets' own results are measured elsewhere."""
    names, code = {}, example("../README.md", "load_policy")
    exec(code.replace("steps=20_000", "steps=100"), names)
    (torque,) = names["policy"](np.array([1, 0, 0], np.float32))
    assert -2 <= torque <= 2


def test_the_functions_in_the_readme():
    names = {}
    exec(example("../README.md", "consistency_loss"), names)
    assert names["plan"][:, 0].tolist() == pytest.approx([1, 1, 0.5, 0], abs=0.02)
    squares = (1 + 2**2 / 2 + 2.5**2 / 4 + 2.5**2 / 8) / 4  # The loss is (w - 1)² times this.
    assert [names["loss"], names["grad"]] == pytest.approx([squares / 4, -squares], rel=0.02)


def test_the_three_ways_to_give_settings(monkeypatch):
    monkeypatch.setattr(jaxrl_hier, "train", train := mock.Mock())
    page = (DOCS / "training.md").read_text("utf-8")
    Path("mine.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.S)[0])
    exec(example("training.md", "settings="), {"jaxrl_hier": jaxrl_hier})
    assert _cli.main(re.findall(r"^jaxrl-hier (train hiro .*)", page, re.M)[0].split()) == 0
    in_python, in_flags = (call.kwargs["settings"] for call in train.call_args_list)
    for settings in (in_python, in_flags, read_settings("mine.yaml")):
        low = check(preset_under("hiro", settings)).agent["low"]
        assert (low["actor_lr"], list(low["hidden"])) == (3e-4, [128, 128])


def test_the_loaded_policy(no_pictures):
    jaxrl_hier.train(Climber, "runs/a", env="Pendulum-v1", steps=40, settings={"eval.episodes": 0})
    names = {}
    exec(example("using-runs.md", "action = policy") + example("using-runs.md", "make_vec"), names)
    assert names["action"].shape == (1,) and names["reward"].shape == (8,)


def test_the_sweep():
    (block,) = re.findall(r"```yaml\n(# lr.yaml.*?)```", (DOCS / "sweeps.md").read_text(), re.S)
    Path("lr.yaml").write_text(block)
    options, arms = parse_sweep(read_settings("lr.yaml"))
    configs = [check(preset_under(arm.preset, arm.settings)) for arm in arms]
    assert len(configs) * len(options.seed_list) == 12


def test_the_callback(monkeypatch):
    names, wandb = {}, mock.Mock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    exec(example("sweeps.md", "wandb"), names)
    for step in (1, 2):
        names["log"](Path("arm/seed-0"), {"step": step})
    assert wandb.init.call_count == 1
    wandb.init().log.assert_called_with({"step": 2}, step=2)


@pytest.mark.slow
def test_the_callback_with_the_real_wandb(monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    names, folder = {}, Path("arm/seed-0").resolve()
    folder.mkdir(parents=True)
    exec(example("sweeps.md", "wandb"), names)
    names["log"](folder, {"step": 1, "train/return": 3.0})
    names["tracker"](folder).finish()
    (record,) = folder.glob("wandb/offline-run-*/*.wandb")
    assert b"train/return" in record.read_bytes()


@pytest.mark.thorough
def test_the_search_for_settings():
    names, code = {}, example("troubleshooting.md", "optuna")
    exec(code.replace("n_trials=20", "n_trials=1").replace("10_000", "1"), names)
    assert list(names["study"].best_trial.intermediate_values) == [2048, 4096, 6144, 8192]


def test_the_own_bonus():
    Path("mine.py").write_text(example("curiosity.md", "class Counts"))
    curiosity = {"bonus": "mine.py:Counts", "kwargs.power": 1}
    _, loop = build("ppo", "FrozenLake-v1", {"agent.curiosity": curiosity})
    assert "curiosity/visited" in loop.shapes().metrics.totals


def test_the_sampler():
    Path("mine.py").write_text(example("agents.md", "nearby"))
    _, loop = build("uvf", named("Reach"), {"agent.explore_sampler": "mine.py:nearby"})
    assert "uvf/critic_loss" in loop.shapes().metrics.totals


def test_the_algorithm():
    Path("own.py").write_text(example("agents.md", "clipped_rewards"))
    _, loop = build("sac", named("Reach"), {"agent.algorithm": "own.py:clipped_rewards"})
    assert "clipped/temperature" in loop.shapes().metrics.totals


@pytest.mark.slow
def test_the_actor_alone(no_pictures):
    small = {"hidden": [4], "critic_hidden": [4], "model.hidden": [4], "capacity": 100}
    settings = {"agent": small | {"warmup_steps": 20}, "eval.episodes": 0, "env.time_limit": 4}
    jaxrl_hier.train("value-plan", "runs/cheetah", env=named("Dial"), steps=40, settings=settings)
    names = {}
    exec(example("value-planning.md", "with_search"), names)
    assert names["alone"]["return_mean"] == pytest.approx(-4 * 0.5**2, abs=0.1)  # It plays about 0.
    assert names["with_search"]["return_mean"] != names["alone"]["return_mean"]


def test_the_maps_from_papers_to_code_name_public_functions():
    packages = [x.parent.name for x in Path(jaxrl_hier.__file__).parent.glob("[!_]*/__init__.py")]
    modules = {x: importlib.import_module(f"jaxrl_hier.{x}") for x in packages}
    public = modules | {x: getattr(m, x) for m in modules.values() for x in m.__all__}
    table = r"^\|.*\| (?:Function|(?:Function|Names) in \S+) \|\n((?:\|.*\n)+)"
    pages = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    last_cells = re.findall(r"([^|]*)\|$", "".join(re.findall(table, pages, re.M)), re.M)
    names = re.findall(r"`([\w.]+)`", "".join(last_cells))
    assert {"goal_scores", "RSSM.correct"} <= set(names)
    for name in names:
        first, *rest = name.split(".")
        functools.reduce(getattr, rest, public[first])
