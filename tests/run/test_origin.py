"""After any resume, `config.yaml` and `run.json` still say what produced the run."""

import hashlib
import json
import shutil

import pytest
from probes import Climber, Dial, contents

from jaxrl_hier import UsageError, load_policy, train
from jaxrl_hier.run._storage.folder import RunFolder

pytestmark = pytest.mark.usefixtures("quick_runs")
QUICK = {"env": Dial, "steps": 25, "eval.episodes": 0}


def record(run):
    return json.loads((run / "run.json").read_text())


def forget_origin(run):
    older = {key: x for key, x in record(run).items() if not key.startswith("init_from")}
    (run / "run.json").write_text(json.dumps(older))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two sources with one last name and one seed, and a run that began from the first."""
    root = tmp_path_factory.mktemp("original")
    for name, rate in {"a": 0.5, "b": 0.1}.items():
        train(Climber, root / name / "seed-3", seed=3, settings=QUICK | {"agent.rate": rate})
    train(Climber, root / "new", init_from=root / "a/seed-3", settings=QUICK)
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "project")


def resume(root, source, steps=30):
    return train(Climber, root / "new", init_from=root / source, steps=steps)


def test_run_json_names_the_loaded_arrays_by_their_contents(root):
    twin = train(Climber, root / "twin", seed=3, settings=QUICK)
    same, other = (
        record(train(Climber, root / name, init_from=source, settings=QUICK))
        for name, source in {"same": twin, "other": root / "b/seed-3"}.items()
    )
    assert record(root / "new")["init_from"] == same["init_from"] != other["init_from"]
    assert same["init_from_seed"] == 3 and "init_from" not in record(twin)
    resume(root, "twin")


@pytest.mark.parametrize("is_older", [False, True])
def test_another_source_of_the_same_name_is_refused(root, is_older):
    if is_older:
        forget_origin(root / "new")
    before = contents(root / "new")
    with pytest.raises(UsageError, match="b/seed-3 does not hold that run"):
        resume(root, "b/seed-3")
    assert contents(root / "new") == before


def test_another_source_in_the_same_place_is_refused_until_it_is_left_out(root):
    resume(root, "a/seed-3")
    shutil.rmtree(root / "a")
    resume(root, "a/seed-3", 35)
    train(Climber, (root / "b").rename(root / "a") / "seed-3", steps=30)
    with pytest.raises(UsageError, match="does not hold that run"):
        resume(root, "a/seed-3", 40)
    train(Climber, root / "new", steps=40)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_source_that_has_moved_and_trained_on_is_the_same(root, is_older):
    digest = record(root / "new")["init_from"]
    if is_older:
        forget_origin(root / "new")
    for steps in (30, 35):
        train(Climber, root / "a/seed-3", steps=steps)
    assert not (root / "a/seed-3/checkpoints/25").exists()
    resume(root, "a/seed-3")
    root = root.rename(root.with_name("moved"))
    run = resume(root, "a/seed-3", 35)
    assert RunFolder(run).config().init_from.run == str(root / "a/seed-3")
    assert record(run).get("init_from") == (None if is_older else digest)


def test_a_run_with_no_checkpoint_yet_notes_what_it_loads_now(root):
    digest = record(root / "new")["init_from"]
    shutil.rmtree(root / "new/checkpoints")
    (root / "new/metrics.jsonl").unlink()
    train(Climber, root / "a/seed-3", steps=30)
    now = record(resume(root, "a/seed-3"))
    assert now["init_from"] != digest and now["init_from_checkpoint"]["step"] == 30


@pytest.mark.filterwarnings("ignore:The file behind")
def test_a_run_that_trained_with_two_versions_of_a_file_equals_neither(tmp_path, recwarn):
    file, texts = tmp_path / "task.py", ["from probes import Dial\n", "from probes import Dial \n"]
    old, new = (hashlib.sha256(text.encode()).hexdigest() for text in texts)
    env = f"{file}:Dial"
    file.write_text(texts[0])
    run = train(Climber, tmp_path / "run", env=env, steps=25, settings={"eval.episodes": 0})
    file.write_text(texts[1])
    train(Climber, run)  # It is finished, so the new code trains nothing.
    assert record(run)["code"][env] == old and "history" not in record(run)

    train(Climber, run, steps=30)
    stretches = [(x["step"], x["code"][env]) for x in record(run)["history"]]
    assert stretches == [(0, old), (25, new)] and record(run)["code"][env] not in (old, new)
    recwarn.clear()
    load_policy(run)
    assert not [x for x in recwarn if "has changed" in str(x.message)]

    shutil.rmtree(run / "checkpoints/30")
    file.write_text(texts[0])
    train(Climber, run)  # The steps of the new code are trained again.
    assert record(run)["code"][env] == old and "history" not in record(run)


def test_other_libraries_and_another_evaluation_begin_a_stretch(root):
    run = root / "b/seed-3"
    older = record(run)
    present, older["versions"]["jax"] = older["versions"]["jax"], "0.1"
    (run / "run.json").write_text(json.dumps(older))
    train(Climber, run, steps=30)
    train(Climber, run, steps=35)
    train(Climber, run, steps=40, settings={"eval.episodes": 1})
    history = record(run)["history"]
    stretches = [(x["step"], x["versions"]["jax"], x["eval"]["episodes"]) for x in history]
    assert stretches == [(0, "0.1", 0), (25, present, 0), (35, present, 1)]
