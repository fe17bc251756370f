"""Run folders that are written by hand, for the tests of reports."""

import csv
import io
import json
import shutil

from jaxrl_hier._settings.nested import merge
from jaxrl_hier.run._config.yaml_io import dump_settings


def fake_run(path, score, *, seed=0, reached=200, lr=0.1, env="Toy-v0", more=(), code=()):
    """A run whose environment and agent cannot be imported, which a report does not need."""
    (path / f"checkpoints/{reached}").mkdir(parents=True)
    record = {"package": "jaxrl_hier", "format_version": 1, "preset": "td3", "code": dict(code)}
    (path / "run.json").write_text(json.dumps(record))
    config = {"seed": seed, "steps": 200, "env": {"id": env}, "agent": {"id": "no:One"}}
    config["agent"] |= {"lr": lr} if lr else {}
    (path / "config.yaml").write_text(dump_settings(merge(config, dict(more))))
    rows = [
        {"step": step, "seconds": step / 10 + seed, "eval/return_mean": score * step / 200}
        for step in range(100, reached + 1, 100)
    ]
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def note(run, **entries):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | entries))


def log(run, *rows):
    """Replace a run's rows. Each is a step, and its return or else its metrics."""
    rows = [(step, x if isinstance(x, dict) else {"eval/return_mean": x}) for step, x in rows]
    lines = [json.dumps({"step": step, "seconds": step, **x}) + "\n" for step, x in rows]
    (run / "metrics.jsonl").write_text("".join(lines))
    shutil.rmtree(run / "checkpoints")


def fake_arm(path, name, scores, *, seeds=None, place=0, **more):
    for seed, score in enumerate(scores):
        fake_run(path / f"seed-{seed}", score, seed=seed, **more)
    about = {"name": name, "place": place, "env": "Toy-v0", "seeds": seeds or []}
    path.mkdir(parents=True, exist_ok=True)
    (path / "arm.json").write_text(json.dumps(about))


def read_csv(file):
    return list(csv.DictReader(io.StringIO(file.read_bytes().decode(), newline="")))
