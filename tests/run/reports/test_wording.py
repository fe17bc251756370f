"""A report's figures, tables and page, in which the user's text stays text."""

from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from fake_runs import fake_arm, fake_run, log, read_csv
from PIL import Image

import jaxrl_hier
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._reports.figures import Wording


@pytest.mark.filterwarnings("error")
def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    names = ['<script>"x"</script>', "=1+1", "_$\\bad{$ é", "长" * 90]
    for place, name in enumerate(names):
        fake_arm(tmp_path / f"s/{place}", name, [-1, -2], place=place)
    Image.new("RGB", (4, 4)).save(tmp_path / "s/0/seed-1/video.gif")
    jaxrl_hier.report(tmp_path / "s", tmp_path / "r")

    rows = read_csv(tmp_path / "r/summary.csv")
    assert [row["arm"] for row in rows] == [names[0], "'=1+1", *names[2:]]
    assert rows[0]["iqm"] == "-1.5"
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "r/report.html").read_text("utf-8"))
    assert set(names) <= set(texts) and "script" not in dict(tags)
    sources = [dict(attributes)["src"][:14] for tag, attributes in tags if tag == "img"]
    assert sources == ["data:image/png", "data:image/gif"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nowhere"], "no run in"),
        (["--by", "agent.rl"], "Did you mean agent.lr"),
        (["--baseline", "ppo"], "Choose from: td3"),
        (["--metric", "eval/return"], "Did you mean eval/return_mean"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, capsys, words, cause):
    fake_run(tmp_path / "run", 1)
    assert main(["report", str(tmp_path / "run"), *words, "--out", str(tmp_path / "r")]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "r").exists()


def test_a_paper_gets_panels_their_numbers_and_a_table(tmp_path, two_tasks):
    words = ["--format", "pdf", "--order", "low", "Toy-v0", "--label", "low", r"50% $x_1$ \input"]
    words += ["--label", "high", "[ours]", "--range", "Toy-v0", "0", "10"]
    words += ["--range", "A_b%-v0", "0", "1000", "--title", "Toy-v0", "R&D"]
    out = tmp_path / "out"
    assert main(["report", str(two_tasks), "--out", str(out), *words]) == 0

    panel = (out / "curves-2-seconds.pdf").read_bytes()
    assert b"/FontFile2" in panel and b"/MediaBox [ 0 0 234 " in panel  # 3.25 inches
    first = read_csv(out / "curves.csv")[0]
    assert [first[x] for x in ("env", "arm", "axis", "x", "iqm")] == [
        "Toy-v0",
        "low",
        "step",
        "100.0",
        "1.25",
    ]
    overall = read_csv(out / "aggregate.csv")
    assert [float(row["iqm"]) for row in overall] == pytest.approx([0.25, 0.75])
    assert (out / "aggregate.pdf").exists()
    lines = (out / "table.tex").read_text().splitlines()
    assert lines[2] == r"Task & 50\% \$x\_1\$ \textbackslash{}input & {[}ours{]} \\"
    assert lines[4].startswith(r"R\&D & $2.50~[") and lines[5].startswith(r"A\_b\%-v0 & $250~[")


def test_the_first_colours_differ_in_grey():
    arms = list("abcd")
    colours = [Wording(arms, {}, {}, None).style(arm)["color"] for arm in arms]
    greys = sorted(Image.new("RGB", (1, 1), x).convert("L").getpixel((0, 0)) for x in colours)
    assert np.diff(greys).min() > 30


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"labels": {"hihg": "x"}}, "no arm hihg"),
        ({"titles": {"Toy": "x"}}, "no environment Toy"),
        ({"ranges": {"Toy-v0": (1, 1)}}, "two different numbers"),
        ({"format": "eps"}, "format must be one of"),
    ],
)
def test_a_mistake_in_a_figure_s_wording_is_named(tmp_path, two_tasks, settings, cause):
    with pytest.raises(jaxrl_hier.UsageError, match=cause):
        jaxrl_hier.report(two_tasks, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("scores", "cells"),
    [
        ((1, 29 / 30), "$1.00$ & $0.97$"),
        ((-1234.4, -0.2), "$-1{,}234$ & $0$"),
        ((0.00125, 0), "$0.00125$ & $0.00000$"),
    ],
)
def test_a_row_of_the_latex_table_has_one_number_of_decimals(tmp_path, arms, scores, cells):
    for i, score in enumerate(scores):
        fake_run(tmp_path / f"run-{i}", score, lr=i + 1)
    arms()
    assert f"Toy-v0 & {cells} " in (tmp_path / "r/table.tex").read_text()


def test_settings_and_metrics_stay_text(tmp_path, capsys):
    text = "<b>$\\bad{$\x1b[2J\ud800;=1+1\n@x"
    for env in ("A", text[:-12]):
        for i, name in enumerate((text, "b")):
            folder = tmp_path / f"s{i}/{len(env)}"
            fake_arm(folder, name, [1], env=env, more={"env.kwargs.x": name[:10]})
            log(folder / "seed-0", (100, {text: 1}))
    with matplotlib.rc_context({"text.usetex": True}):
        jaxrl_hier.report([tmp_path / "s0", tmp_path / "s1"], tmp_path / "r", metric=text)
    page, table = ((tmp_path / "r" / x).read_text("utf-8") for x in ("report.html", "table.tex"))
    assert "<b>" not in page and r"\bad" not in table
    assert "\x1b" not in page + table + capsys.readouterr().out
    assert read_csv(tmp_path / "r/summary.csv")[0]["metric"].endswith(";'=1+1\n'@x")


@pytest.mark.parametrize(
    ("fonts", "shown"),
    [(["DejaVu Sans"], "arm 1 of the table"), (["DejaVu Sans", "STIXGeneral"], "ⓐ λ")],
)
def test_a_name_is_drawn_if_the_chosen_fonts_have_its_letters(tmp_path, drawn, fonts, shown):
    fake_arm(tmp_path / "a", "ⓐ λ", [1])
    with matplotlib.rc_context({"font.family": fonts}):
        jaxrl_hier.report(tmp_path / "a", tmp_path / "r")
    assert shown in (tmp_path / "r/curves-1.png").read_text("utf-8")
