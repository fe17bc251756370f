import pytest
from fake_runs import fake_arm
from matplotlib.figure import Figure
from matplotlib.text import Text

import jaxrl_hier


@pytest.fixture
def arms(tmp_path, monkeypatch):
    """Return each arm's name, number of finished runs and IQM, without the time to draw them."""
    monkeypatch.setattr("jaxrl_hier.run._reports.report.draw_overview", lambda *_: b"")

    def report(**options):
        rows = jaxrl_hier.report(tmp_path, tmp_path / "r", progress=False, **options)
        return [(x["arm"], x["finished"], x["iqm"]) for x in rows]

    return report


@pytest.fixture
def two_tasks(tmp_path):
    """Scaled to the ranges below, `low` scores 0.1 to 0.4 and `high` 0.6 to 0.9 on each task."""
    for env, scale in (("Toy-v0", 1), ("A_b%-v0", 100)):
        for arm, lr, start in (("low", 0.1, 1), ("high", 0.2, 6)):
            scores = [scale * (start + i) for i in range(4)]
            fake_arm(tmp_path / "runs" / env / arm, arm, scores, env=env, lr=lr)
    return tmp_path / "runs"


@pytest.fixture
def drawn(monkeypatch):
    """Make each picture's file hold its words, which is quicker than drawing it."""

    def savefig(figure, stream, **_):
        words = " ".join(text.get_text() for text in figure.findobj(Text))
        stream.write(" ".join(words.split()).encode())

    monkeypatch.setattr(Figure, "savefig", savefig)
