"""The experiments use the library as any user can, and the manual shows what they measured."""

import ast
import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = [x for x in (ROOT / "experiments").rglob("*") if x.suffix in (".py", ".yaml")]
NAMED_TUPLE_METHODS = {"_replace", "_asdict", "_fields"}


def private_names(source):
    """Yield what a script imports without its being public, and others' private attributes."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(str(module), names) if module.startswith("jaxrl_hier"):
                public = getattr(importlib.import_module(module), "__all__", ())
                for name in (x.name for x in names if x.name not in public):
                    if not (ROOT / module.replace(".", "/") / name).is_dir() or name[0] == "_":
                        yield name
            case ast.Attribute(owner, name) if re.match("_[^_]", name):
                if ast.unparse(owner) != "self" and name not in NAMED_TUPLE_METHODS:
                    yield name


@pytest.mark.parametrize("file", sorted(FILES), ids=lambda file: file.name)
def test_an_experiment_uses_no_private_module_or_name(file):
    source = file.read_text("utf-8")
    assert not re.findall(r"jaxrl_hier[\w.]*[.:]_[^_]\w*", source)
    assert file.suffix == ".yaml" or not list(private_names(source))


def test_private_names_are_found():
    source = "from jaxrl_hier import agents, train, pkgutil\nagent._model, self._own, x._replace()"
    assert list(private_names(source)) == ["pkgutil", "_model"]


@pytest.fixture
def tables(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return importlib.import_module("tables")


def store(file, *runs):
    file.write_text("".join(json.dumps(run) + "\n" for run in runs))


def test_the_results_page_and_the_readme_are_current(tables):
    """`python experiments/tables.py` renews them."""
    for page in (file.read_text("utf-8") for file in tables.PAGES):
        assert "<!-- table: " in page and tables.rewritten(page) == page


def test_a_headline_weighs_tasks_alike_and_counts_the_fewest_seeds(tables, tmp_path):
    run = {"step": 2000, "cpu_seconds": 60}
    store(tmp_path / "a.jsonl", *(run | {"return_mean": x} for x in (100, 200, 600)))
    store(tmp_path / "b.jsonl", *(run | {"return_mean": x, "cpu_seconds": x} for x in (60, 120)))
    by_target = ({"near": 1.0, "far": far} for far in (0.9, 0.89, 1.0))
    store(tmp_path / "c.jsonl", *(run | {"success_by_target": x} for x in by_target))
    row = {"preset": "p", "task": "T", "names": ["a", "b"], "measure": "mean return"}
    rows = [row | {"published": "BRO {BRO}"}, row | {"names": ["c"], "measure": "seeds solved"}]
    assert tables.headline_table(rows, tmp_path).splitlines()[2:] == [
        "| `p` | T | 2,000 | 2 | Return 195 | BRO 860 | 2.0 |",  # (300 + 90) / 2
        "| `p` | T | 2,000 | 3 | Solved in 2 |  | 1.0 |",
    ]


def test_every_experiment_has_a_row(tables):
    experiments = tables.YAML(typ="safe", pure=True).load(ROOT / "experiments/learning.yaml")
    rows = re.findall(r"name: ([\w-]+)", (ROOT / "experiments/tables.yaml").read_text("utf-8"))
    of_other_scripts = ("sbx-sac", "exploration-lake", "exploration-car", "d3rlpy", "fit-")
    assert {x for x in rows if not x.startswith(of_other_scripts)} <= set(experiments)
    grid = tables.YAML(typ="safe", pure=True).load(ROOT / "experiments/tables.yaml")["ablations"]
    cells = {f"{task}-{arm}" for task in grid["tasks"] for arm in grid["arms"]}
    assert set(experiments) <= set(rows) | cells


def test_a_row_has_every_seed_of_its_arm_and_the_slowest_time(tables, tmp_path):
    run = {"arm": "a", "step": 3000, "return_mean": -1234.6, "cpu_seconds": 90}
    run["curve"] = {"1000": 1.0, "2000": 0.5, "3000": 0.9}
    late = run | {"return_mean": -0.2, "cpu_seconds": 30, "curve": {"1000": 1.0, "3000": 0.8}}
    store(tmp_path / "x.jsonl", run, late, run | {"arm": "b", "cpu_seconds": 900})
    row = {"name": "x", "where": {"arm": "a"}, "task": "T", "preset": "P", "machine": "M"}
    rows = [row | {"measures": ["return", "solved"]}, row | {"name": "never-run"}]
    assert tables.family_table(rows, tmp_path).splitlines()[2:] == [
        "| T | P | 3,000 | Return: −1,235 / 0<br>Solved from: 3 / never |  | 1.5 (M) | `x` |"
    ]


def test_the_share_that_is_kept_without_velocities_is_one_of_means(tables, tmp_path):
    for i, task in enumerate(tables.POSITIONS):
        store(tmp_path / f"p-{task}.jsonl", {"return_mean": 300}, {"return_mean": 500})
        store(tmp_path / f"p-{task}-hidden.jsonl", {"return_mean": 200 * i})
    assert tables.hidden_table(["p"], tmp_path).splitlines()[-1] == "| Mean | 400 | 300 (75%) |"


def test_a_loss_has_a_row_once_it_has_been_run(tables, tmp_path):
    run = {"return_mean": 10.4, "open_loop_error": {"3": 0.25}, "cpu_seconds": 120}
    store(tmp_path / "losses-t-cpc.jsonl", run, run | {"return_mean": 20})
    assert tables.loss_table(["t"], tmp_path).splitlines()[2:] == [
        "| `t` | CPC | 10 / 20 | 0.250 / 0.250 | 2.0 |"
    ]


def test_an_ablation_that_was_not_run_leaves_its_cell_empty(tables, tmp_path):
    runs = {"success": 0.254, "return_mean": 20.4}, {"success": 1.0, "return_mean": 1500}
    store(tmp_path / "far-less.jsonl", *runs)
    grid = {"tasks": {"near": "N", "far": "F"}, "arms": {"less": "L"}}
    header, _, row = tables.ablation_table(grid, tmp_path).splitlines()
    assert header == "| Agent | ARM | `near`: N | `far`: F |"
    assert row == "| L | `less` |  | 0.25 (20) / 1 (1,500) |"


def test_the_suite_s_mean_weighs_tasks_alike_and_waits_for_all(tables, tmp_path):
    first, *others = (tmp_path / f"p-{task}.jsonl" for task in tables.TASKS)
    store(first, *({"return_mean": x, "cpu_seconds": 60} for x in (800, 1000)))
    assert tables.suite_column({"preset": "p"}, tmp_path) == ["800 / 1,000"] + [""] * 9
    for file in others:
        store(file, {"return_mean": 100, "cpu_seconds": 1200})
    column = tables.suite_column({"preset": "p", "machine": "M"}, tmp_path)
    assert column[-2:] == ["200", "20 (M)"]  # (900 + 7 * 100) / 8


def test_the_accelerator_s_metrics_are_compared_with_two_seeds_of_the_cpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    compare = importlib.import_module("accelerator").disagreements
    same = {"steady": 10, "noisy": 10, "lost": 1, "broken": 1, "near": 10, "seconds": 1}
    own = {"steady": 20, "noisy": 20, "broken": float("nan"), "near": 11, "seconds": 99}
    assert compare(own, same, same | {"noisy": 14}) == ["broken", "lost", "steady"]


def test_the_accelerator_s_check_fails_without_one(tmp_path):
    command = [sys.executable, ROOT / "experiments/accelerator.py", "--out", tmp_path / "a.json"]
    result = subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, capture_output=True)
    assert result.returncode == 1 and b"finds no accelerator" in result.stderr
