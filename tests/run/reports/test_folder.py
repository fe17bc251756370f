"""A report replaces only an earlier report's files, and reads nothing through a link."""

import base64
import errno
import hashlib
import json
import os
from pathlib import Path

import pytest
from fake_runs import fake_arm, fake_run
from probes import contents

import jaxrl_hier

LIST = ".jaxrl-hier-report.json"


@pytest.fixture
def paper(tmp_path, monkeypatch, two_tasks):
    """A report on two tasks, with blank pictures, beside a file of the user's."""
    for name in ("draw_overview", "draw_panel", "draw_aggregate"):
        monkeypatch.setattr(f"jaxrl_hier.run._reports.report.{name}", lambda *_: b"")
    jaxrl_hier.report(two_tasks, tmp_path / "paper", format="svg")
    (tmp_path / "paper/main.tex").write_text("mine")
    return tmp_path / "paper"


def test_a_report_takes_the_place_of_the_earlier_one(two_tasks, paper):
    (paper / "runs.csv").unlink()
    jaxrl_hier.report(two_tasks / "Toy-v0", paper)
    names = {"report.html", "table.tex", "summary.csv", "runs.csv", "curves.csv", "curves-1.png"}
    assert set(os.listdir(paper)) == names | {"main.tex", LIST}
    assert "A" not in (paper / "summary.csv").read_text()


@pytest.mark.parametrize("name", ["table.tex", "curves-2-steps.svg", LIST])
@pytest.mark.parametrize("kind", ["edited", "link", "broken link", "folder"])
def test_a_file_that_may_be_the_user_s_is_never_touched(tmp_path, two_tasks, paper, name, kind):
    (paper / name).rename(tmp_path / "kept")
    if kind == "edited":
        (paper / name).write_text("my own")
    elif kind == "folder":
        (paper / name).mkdir()
    else:
        (paper / name).symlink_to(tmp_path / ("kept" if kind == "link" else "nowhere"))
    before = contents(tmp_path)
    with pytest.raises(jaxrl_hier.UsageError, match=name):
        jaxrl_hier.report(two_tasks / "Toy-v0", paper)
    assert contents(tmp_path) == before


def test_the_user_s_own_table_is_not_overwritten(tmp_path, two_tasks, drawn):
    (tmp_path / "table.tex").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(jaxrl_hier.UsageError, match=r"table\.tex"):
        jaxrl_hier.report(two_tasks, tmp_path)
    assert contents(tmp_path) == before


def test_a_list_from_elsewhere_removes_nothing_but_a_report_s_files(tmp_path, two_tasks, paper):
    (tmp_path / "table.tex").write_text("mine")
    names = ["../table.tex", str(tmp_path / "table.tex"), "main.tex"]
    listed = json.loads((paper / LIST).read_text())
    listed |= dict.fromkeys(names, hashlib.sha256(b"mine").hexdigest())
    (paper / LIST).write_text(json.dumps(listed))
    jaxrl_hier.report(two_tasks, paper)
    assert (tmp_path / "table.tex").exists() and (paper / "main.tex").exists()


@pytest.mark.parametrize(("method", "calls"), [("write_bytes", 3), ("replace", 3), ("replace", 20)])
def test_a_failed_report_leaves_the_earlier_one(two_tasks, paper, monkeypatch, method, calls):
    before, original, count = contents(paper), getattr(Path, method), iter(range(999))

    def failing(*arguments):
        if next(count) == calls:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(Path, method, failing)
    with pytest.raises(OSError, match="No space"):
        jaxrl_hier.report(two_tasks / "Toy-v0", paper)
    assert contents(paper) == before and len(os.listdir(paper)) == len(before)


def test_only_a_link_outside_any_run_leads_to_the_report_s_folder(tmp_path, two_tasks, paper):
    sent, own = two_tasks / "Toy-v0/low/seed-0/report", tmp_path / "own"
    sent.symlink_to(paper)
    own.symlink_to(paper)
    with pytest.raises(jaxrl_hier.UsageError, match="link inside a run"):
        jaxrl_hier.report(two_tasks, sent / "new")
    jaxrl_hier.report(two_tasks, own / "new")
    assert (paper / "new/report.html").exists()


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "metrics.jsonl", "../arm.json"])
@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_a_run_s_file_is_not_read_through_a_link(tmp_path, arms, name, kind):
    fake_arm(tmp_path / "a", "a", [1])
    file = tmp_path / "a/seed-0" / name
    file.rename(tmp_path / "private")
    file.symlink_to(tmp_path / "private") if kind == "link" else os.mkfifo(file)
    with pytest.raises(jaxrl_hier.UsageError, match=f"{file.name} is a {kind}"):
        arms()
    assert not (tmp_path / "r").exists()


def test_links_in_a_run_are_not_followed_and_links_to_runs_are(tmp_path, drawn):
    fake_arm(tmp_path / "s/a", "a", [1])
    fake_run(tmp_path / "private", 99, lr=9)
    (tmp_path / "private/notes").write_text("a private text")
    (tmp_path / "s/a/seed-0/video.gif").symlink_to(tmp_path / "private/notes")
    (tmp_path / "s/a/seed-0/more").symlink_to(tmp_path / "private")
    (tmp_path / "chosen").mkdir()
    (tmp_path / "chosen/sweep").symlink_to(tmp_path / "s")
    (tmp_path / "latest").symlink_to(tmp_path / "s/a/seed-0")
    for name in ("chosen", "chosen/sweep", "latest"):
        with pytest.warns(match="video.gif is a link"):
            rows = jaxrl_hier.report(tmp_path / name, tmp_path / "r")
        assert [(x["arm"], x["iqm"]) for x in rows] == [("a", 1)]
        assert base64.b64encode(b"a private text") not in (tmp_path / "r/report.html").read_bytes()


@pytest.mark.parametrize("prefix", ["", "jaxrl_hier.agents:/../"])
def test_a_report_runs_no_code_that_a_run_names(tmp_path, arms, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sent.py").write_text("open('marker', 'w')")
    code = f"{prefix}sent.py:Agent"
    fake_run(tmp_path / "run", 1, env=code, more={"agent.id": code, "eval.metrics.x": code})
    assert arms() == [("td3", 1, 1)]
    planet = {"agent.id": "jaxrl_hier.agents:PlaNet", "agent.objectives.x.id": code}
    fake_run(tmp_path / "planet", 1, lr=None, env=code, more=planet)
    assert len(arms()) == 2 and not (tmp_path / "marker").exists()
