"""Whatever file of a run is damaged, each command is right or names it, and destroys nothing."""

import json
import shutil
import warnings
from pathlib import Path

import pytest
from probes import Climber, Dial, contents, named, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError, evaluate, load_policy, load_run, train
from jaxrl_hier.run._config.yaml_io import dump_settings, read_settings
from jaxrl_hier.run._reports.reading.results import read_results
from jaxrl_hier.run._storage.files import replace
from jaxrl_hier.run._storage.folder import RunFolder

pytestmark = pytest.mark.usefixtures("quick_runs")
SETTINGS = {"env": named("Dial"), "steps": 60, "log_every": 20, "eval.episodes": 0}
KEEPING = SETTINGS | {"eval.episodes": 1, "eval.every": 20, "snapshot_every": 40}
SWEEP = {"preset": named("Climber"), "arms": {"arm": {}}, "settings": SETTINGS}
RUN = "sweep/arm/seed-0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A finished sweep of one run, with checkpoints at steps 5 and 60, and that run extended."""
    root = tmp_path_factory.mktemp("original")
    (root / RUN).mkdir(parents=True)
    (root / "sweep/arm/arm.json").touch()
    train(Climber, root / RUN, settings=SETTINGS, progress=False)
    jaxrl_hier.sweep(SWEEP, root / "sweep")
    train(Climber, shutil.copytree(root / RUN, root / "longer"), steps=80, progress=False)
    return root


@pytest.fixture
def run(original, tmp_path):
    shutil.copytree(original / "sweep", tmp_path / "sweep")
    return tmp_path / RUN


def reported(run):
    return [(x.seed, x.finished, x.rows) for x in read_results([run.parent], None, None)]


def swept(run):
    return list(jaxrl_hier.sweep(SWEEP, run.parents[1], progress=False).values())


def extended(run):
    train(Climber, run, steps=80, progress=False)
    return rows_of(run), load_policy(run).params


READERS = {
    "load_policy": lambda run: load_policy(run).params,
    "load_run": lambda run: load_run(run).state.action,
    "report": reported,
    "sweep": swept,
}
DAMAGE = {
    "missing": lambda data: None,
    "empty": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "without its last line": lambda data: b"".join(data.splitlines(True)[:-1]),
    "with a changed digit": lambda data: data.replace(b"60", b"70", 1),
    "zeroed": lambda data: bytes(len(data)),
    "in UTF-16": lambda data: data.decode().encode("utf-16"),
    "a list": lambda data: b"[]\n",
}
FILES = [
    *("run.json", "config.yaml", "metrics.jsonl", "checkpoints", "checkpoints/60"),
    *("checkpoints/60/manifest.json", "checkpoints/60/policy", "checkpoints/60/state"),
    *("checkpoints/5", "../arm.json"),
]
RESUMED_IN_THE_QUICK_SUITE = [
    ("metrics.jsonl", "halved"),
    ("metrics.jsonl", "in UTF-16"),
    ("checkpoints/60", "missing"),
    *((name, "missing") for name in ("run.json", "config.yaml", "checkpoints")),
]


def cases(files):
    """Pair each file with each damage. Lines and digits mean nothing in a folder of arrays."""
    of_folders = ("missing", "halved", "zeroed")
    return [(x, y) for x in files for y in (DAMAGE if Path(x).suffix else of_folders)]


def spoil(path, damage):
    for file, data in (contents(path) if path.is_dir() else {path: path.read_bytes()}).items():
        file.write_bytes(DAMAGE[damage](data) or b"")
    if damage == "missing":
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def outcome(command, run):
    """Return a command's answer, or None if it refuses, and all that it complains of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer, complaints = command(run), []
        except UsageError as error:
            answer, complaints = None, [error]
    return answer, "\n".join(map(str, [*complaints, *(x.message for x in caught)]))


def names(complaints, file):
    return ("checkpoints" if "checkpoints" in file else Path(file).name) in complaints


@pytest.fixture(scope="module")
def right(original):
    answers = {name: reader(original / RUN) for name, reader in READERS.items()}
    longer = original / "longer"
    return answers | {"train": (rows_of(longer), load_policy(longer).params)}


@pytest.mark.parametrize(("file", "damage"), cases(FILES))
def test_a_reader_is_right_or_names_the_file(run, right, file, damage, monkeypatch):
    monkeypatch.setattr("jaxrl_hier.run._sweeps.sweep.run_locally", lambda jobs, **_: [])
    spoil(run / file, damage)
    before = contents(run)
    for name, reader in READERS.items():
        answer, complaints = outcome(reader, run)
        assert answer == right[name] or names(complaints, file), name
        assert contents(run) == before


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        pytest.param(*x, marks=() if x in RESUMED_IN_THE_QUICK_SUITE else pytest.mark.slow)
        for x in cases(FILES)
    ],
)
def test_a_resume_is_right_or_names_the_file(run, right, file, damage):
    spoil(run / file, damage)
    before = contents(run)
    answer, complaints = outcome(extended, run)
    if answer is None:
        assert names(complaints, file) and contents(run) == before
        return
    rows, params = answer
    assert params == right["train"][1]
    assert rows == right["train"][0] or "metrics.jsonl" in complaints
    logs = b"".join(log.read_bytes() for log in run.glob("metrics*.jsonl"))
    assert all(x in logs for x in before.get(run / "metrics.jsonl", b"").strip(b"\0").splitlines())
    if rows != right["train"][0]:  # the old events are now the only copy of some rows
        events = [data for path, data in before.items() if "tfevents" in path.name]
        assert [x.read_bytes() for x in run.glob("events.out.old.*")] == events


@pytest.fixture(scope="module")
def keeping(tmp_path_factory):
    """A run with a best policy, an earlier best and a snapshot, and its answers."""
    run = tmp_path_factory.mktemp("keeping")
    train(Climber, run, steps=20, settings=KEEPING, progress=False)
    train(Climber, run, steps=60, progress=False)
    return run, {name: reader(run) for name, reader in KEPT_READERS.items()}


KEPT_READERS = {
    "the best policy": lambda run: load_policy(run, checkpoint="best").params,
    "the best learner": lambda run: load_run(run, "best").state.action,
    "a snapshot": lambda run: load_run(run, 40).state.action,
}


@pytest.mark.parametrize(("file", "damage"), cases(["..", ".", "manifest.json", "policy", "state"]))
def test_the_best_and_a_snapshot_are_right_or_named(keeping, tmp_path, file, damage):
    original, right = keeping
    run = shutil.copytree(original, tmp_path / "run")
    best = max(run.glob("best/*"))
    assert best.name != "20"
    for place in (best, run / "snapshots/40"):
        spoil((place / file).resolve(), damage)
    before = contents(run)
    for name, reader in KEPT_READERS.items():
        answer, complaints = outcome(reader, run)
        assert answer == right[name] or "best" in complaints or "snapshot" in complaints, name
    assert contents(run) == before


def test_a_resume_sets_aside_a_best_with_a_changed_score_and_keeps_another(keeping, tmp_path):
    run = shutil.copytree(keeping[0], tmp_path / "run")
    file = max(run.glob("best/*/manifest.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"score": [1, 0]}))
    with pytest.warns(UserWarning, match="set aside.*manifest.json .* score has been changed"):
        train(Climber, run, steps=80, progress=False)
    assert (run / f"best/{file.parent.name}.damaged-1").exists() and (run / "best/80").exists()


def test_eval_and_audit_name_a_damaged_file_too(run):
    shutil.rmtree(run / "checkpoints/60")
    with pytest.warns(UserWarning, match="Using step 5.* metrics.jsonl reaches step 60"):
        assert evaluate(run, episodes=1)["step"] == 5
    spoil(run / "config.yaml", "without its last line")
    for command in (evaluate, jaxrl_hier.audit):
        with pytest.raises(UsageError, match=r"config\.yaml was cut or edited"):
            command(run)


@pytest.mark.filterwarnings("error::UserWarning")
def test_files_as_editors_and_systems_leave_them_change_nothing(run, right):
    for name in ("run.json", "config.yaml", "metrics.jsonl", "checkpoints/60/manifest.json"):
        text = "\n" + (run / name).read_text().replace("\n", " \n\n") + "\n"
        text = text.replace("seed: 0", "# mine\nseed: 0  # too").replace("45.0", "45")
        (run / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    for path in [*run.parents[1].rglob("*")]:
        for litter in (".DS_Store", "Thumbs.db", f"._{path.name}"):
            path.with_name(litter).write_bytes(b"\0\5\26\7")
    assert {name: x(run) for name, x in READERS.items()} | {"train": extended(run)} == right


def test_stray_lines_in_the_log_lose_no_row(run):
    log, rows = run / "metrics.jsonl", RunFolder(run).rows()
    log.write_bytes(log.read_bytes().replace(b"\n", b'\n{"step": 3\n<<<<<<< HEAD\nnull\n\0\0\n', 1))
    with pytest.warns(UserWarning, match="metrics.jsonl has text that is not a row") as caught:
        assert RunFolder(run).rows() == rows
    assert len(caught) == 1


def test_a_finished_run_without_its_checkpoints_is_reported_but_not_trained_again(run, right):
    spoil(run / "checkpoints", "missing")
    assert reported(run) == right["report"]
    (run / "checkpoints").mkdir()
    with pytest.raises(UsageError, match=r"no checkpoint .* reaches step 60"):
        train(Climber, run, env=Dial)


def test_a_sweep_gives_a_run_that_has_lost_work_to_a_worker(run, jobs_in_this_process, capsys):
    spoil(run / "checkpoints", "missing")
    before = contents(run)
    assert swept(run) != [None] and contents(run) == before
    assert f"no checkpoint in {run}" in capsys.readouterr().err


def test_a_crash_between_the_writes_of_new_settings_leaves_a_run_that_opens(run, monkeypatch):
    folder, seen = RunFolder(run), []

    def write_and_open(path, data):
        replace(path, data)
        seen.append(folder.config().steps)

    monkeypatch.setattr("jaxrl_hier.run._storage.folder.replace", write_and_open)
    old = (run / "config.yaml").read_bytes()
    folder.update(folder.wanted(named("Climber"), {"steps": 80}))
    assert set(seen) == {60, 80} and seen[-1] == 80
    (run / "config.yaml").write_bytes(old)
    with pytest.raises(UsageError, match=r"config\.yaml"):
        folder.config()


def test_settings_in_another_order_are_refused_since_that_can_decide_a_result(run):
    settings = read_settings(run / "config.yaml")
    (run / "config.yaml").write_text(dump_settings(dict(sorted(settings.items()))))
    with pytest.raises(UsageError, match=r"config\.yaml was cut or edited"):
        load_policy(run)
