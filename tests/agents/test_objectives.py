"""Users' terms in the agents' losses: named in the settings, logged, stored and trusted."""

import re
import shutil
from pathlib import Path

import pytest
from probes import Dial, Reach, rows_of
from ruamel.yaml import YAML
from tiny import LEVEL, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.run._cli import main

pytestmark = pytest.mark.usefixtures("no_pictures")
MANUAL = (Path(__file__).parents[2] / "docs/loss-terms.md").read_text("utf-8")
EXAMPLE = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[0]
MORE = """

@dataclasses.dataclass(frozen=True)
class Constant:
    value: float = 1.0

    def loss(self, networks, batch, key):
        return self.value, {}


class Wide:
    def loss(self, actor, batch, key):
        return actor(batch.obs), {}
"""
TINY = LEVEL | {"warmup_steps": 10, "update_every": 10}


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "mine.py").write_text(EXAMPLE + MORE)
    return file


@pytest.mark.parametrize(
    ("preset", "learners"),
    [
        ("uvf", {"": "uvf"}),
        ("value-plan", {"": "sac"}),
        ("hiro", {"low.": "low", "high.": "high"}),
        ("planet", {"prior.": "prior"}),
    ],
)
def test_each_learner_logs_the_manual_s_terms(file, preset, learners):
    settings, wanted = {}, set()
    for section, logged in learners.items():
        settings[f"{section}actor_objectives.a.id"] = f"{file}:Smooth"
        settings[f"{section}critic_objectives.c.id"] = f"{file}:Conservative"
        wanted |= {f"{logged}/actor_objectives/a", f"{logged}/critic_objectives/c/gap"}
    loop = tiny(preset, Reach, settings)
    file.write_text("")  # An edit does not reach an agent that has been made.
    assert wanted <= set(loop.shapes().metrics.totals)


def test_ppo_logs_a_term(file):
    loop = tiny("ppo", Dial, {"objectives.mine.id": f"{file}:Constant"})
    assert "ppo/objectives/mine" in loop.shapes().metrics.totals


def test_a_wrong_term_is_refused_before_the_run_begins(file, tmp_path, capsys):
    flags = ["--agent.actor_objectives.mine.id", f"{file}:Wide", "--env", "Pendulum-v1"]
    assert main(["train", "td3", "--out", str(tmp_path / "run"), *flags]) == 2
    assert "The loss of actor_objectives/mine must be a scalar" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.thorough
def test_a_run_stores_its_term_and_another_user_must_trust_it(file, tmp_path, monkeypatch):
    term = {"id": f"{file}:Constant", "value": 3, "scale": 0.5}
    settings = {"agent": TINY | {"critic_objectives.mine": term}, "eval.episodes": 0}
    run = jaxrl_hier.train("td3", tmp_path / "run", env=Dial, steps=30, settings=settings)
    jaxrl_hier.train("td3", run, steps=50)
    last = [row for row in rows_of(run) if "td3/critic_loss" in row][-1]
    assert last["step"] >= 50 and last["td3/critic_objectives/mine"] == 3
    stored = YAML(typ="safe").load(run / "config.yaml")["agent"]
    assert stored["critic_objectives"] == {"mine": term}

    sent, mark = shutil.copytree(run, tmp_path / "sent"), tmp_path / "imported"
    file.write_text(f"{file.read_text()}\nopen({str(mark)!r}, 'w').close()\n")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(UsageError, match=r"(?s)not trusted.*agent\.critic_objectives\.mine\.id"):
        jaxrl_hier.load_run(sent)
    assert not mark.exists()
