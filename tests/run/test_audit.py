import json

import numpy as np
import pytest
from PIL import Image
from probes import named

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.run._cli import main

PLANNER = {"agent.planner": {"horizon": 4, "candidates": 40, "elites": 4, "iterations": 3}}
BRIEF = {"env": named("Reach"), "steps": 1, "progress": False}


@pytest.mark.thorough
def test_the_true_model_solves_a_task_and_passes_an_audit_that_an_untrained_rival_fails(
    tmp_path, capsys, no_pictures
):
    true = jaxrl_hier.train("cem-simulator", tmp_path / "true", settings=PLANNER, **BRIEF)
    assert json.loads((true / "metrics.jsonl").read_text())["eval/success"] == 1
    small = {"agent.capacity": 200, "agent.model.members": 2, "eval.episodes": 0}
    rival = jaxrl_hier.train("planet", tmp_path / "rival", settings=PLANNER | small, **BRIEF)

    options = ["--rival", str(rival), "--decisions", "30", "--probability", "0.5", "--json"]
    assert main(["audit", str(true), *options]) == 0
    result = json.loads(capsys.readouterr().out)
    perfect = {"rank_correlation": 1, "elite_overlap": 1, "optimism": 0, "regret": 0}
    assert result["model"] == {k: pytest.approx([x] * 3, abs=1e-5) for k, x in perfect.items()}
    assert abs(result["rival"]["rank_correlation"][0]) < 0.5 and result["rival"]["regret"][0] > 0.1
    assert np.load(true / "audit.npz")["returns"].shape == (30, 3, 40, 3)
    assert np.std(Image.open(true / "audit.png")) > 10

    (paper := tmp_path / "paper").mkdir()
    (paper / "audit.png").write_text("mine")
    with pytest.raises(UsageError, match=r"audit\.png is not from an earlier audit"):
        jaxrl_hier.audit(true, out=paper)
    (true / "audit.png").unlink()
    (true / "audit.png").symlink_to(paper / "audit.png")
    jaxrl_hier.audit(true, decisions=1)
    assert (paper / "audit.png").read_text() == "mine"
    (true / "audit.npz").rename(paper / "audit.npz")
    jaxrl_hier.audit(true, decisions=2, out=paper)
    assert len(np.load(paper / "audit.npz")["returns"]) == 2

    unscored = BRIEF | {"env": named("Dial"), "settings": {"eval.episodes": 0}}
    other = jaxrl_hier.train(named("Climber"), tmp_path / "other", **unscored)
    with pytest.raises(UsageError, match="does not plan"):
        jaxrl_hier.audit(true, rival=other)
