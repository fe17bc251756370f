"""The manual's examples run as they are written."""

import re
from pathlib import Path

import pytest
from harness import build

import jaxrl_hier

DOCS = Path(__file__).parents[1] / "docs"


def example(page, marker):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    (block,) = (block for block in blocks if marker in block)
    return block


def test_the_imported_loss():
    names = {}
    exec(example("extending.md", "td3_update"), names)
    assert names["metrics"]["value"] == pytest.approx(2, abs=0.01)  # the critics give 0 and 4


def test_the_agent_on_the_environment(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(example("environments.md", "Slider") + example("extending.md", "BestSoFar"))
    run = jaxrl_hier.train(f"{file}:BestSoFar", tmp_path / "run", env=f"{file}:Slider", steps=100)
    assert jaxrl_hier.evaluate(run)["step"] == 100


def test_the_plan():
    names = {}
    exec(example("planning.md", "model_score(step"), names)
    assert names["plan"][:, 0].tolist() == pytest.approx([-1, -1, -0.5, 0], abs=0.02)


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
    assert {"model/slow/jump", "model/energy/mse"} <= set(loop.shapes().tally.totals)
