"""Nothing is read, written or deleted through a link in a run's folder, and no pipe hangs."""

import contextlib
import json
import os
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image
from probes import Climber, Dial, contents, rows_of

from jaxrl_hier import UsageError, evaluate, load_policy, train
from jaxrl_hier.run._storage import items
from jaxrl_hier.run._storage.folder import RunFolder

pytestmark = pytest.mark.usefixtures("quick_runs")
SECRET = "a private text\n"
QUICK = {"steps": 25, "eval.every": 25, "eval.episodes": 1, "snapshot_every": 25}
FILES = [
    *("run.json", "config.yaml", "metrics.jsonl", "metrics.dropped.jsonl", ".jaxrl-hier.lock"),
    "events.out.tfevents.1.jaxrl-hier",
    *("checkpoints/25/manifest.json", "checkpoints/25/state/_METADATA", "checkpoints/30.partial"),
]
FOLDERS = [
    *("checkpoints", "best", "snapshots", "checkpoints/5", "checkpoints/25", "checkpoints/30"),
    *("checkpoints/25/state", "checkpoints/30.partial", "best/25"),
]
MAKERS = {"link": os.symlink, "pipe": lambda _, path: os.mkfifo(path)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(Climber, tmp_path_factory.mktemp("trained"), env=Dial, settings=QUICK)


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def private(tmp_path):
    (tmp_path / "private/9.partial").mkdir(parents=True)
    for name in ("notes", "9.partial/notes"):
        (tmp_path / "private" / name).write_text(SECRET)
    return tmp_path / "private"


def use(run, recwarn):
    """Open and resume a run, and return every complaint."""
    errors = []
    for command in (RunFolder(run).rows, lambda: train(Climber, run, steps=30, progress=False)):
        try:
            command()
        except UsageError as error:
            errors.append(error)
    return "\n".join(map(str, [*errors, *(x.message for x in recwarn)]))


@pytest.mark.parametrize("kind", ["link", "pipe"])
@pytest.mark.parametrize("name", FILES)
def test_a_link_or_a_pipe_for_a_file_is_refused_or_replaced(run, private, name, kind, recwarn):
    with (run / "metrics.jsonl").open("a") as log:
        log.write("to be dropped")
    (run / name).unlink(missing_ok=True)
    MAKERS[kind](private / "notes", run / name)
    complaints = use(run, recwarn)
    assert f"{name} is a {kind}" in complaints or RunFolder(run).last_step() == 30
    assert list(contents(private).values()) == [SECRET.encode()] * 2
    written = [data for path, data in contents(run).items() if not path.is_symlink()]
    assert "private text" not in complaints and not any(b"private text" in x for x in written)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_link_for_a_folder_is_refused_or_set_aside(run, private, name, recwarn):
    with contextlib.suppress(FileNotFoundError):
        shutil.copytree(run / name, private, dirs_exist_ok=True)
        shutil.rmtree(run / name)
    (run / name).symlink_to(private)
    before = contents(private)
    assert f"{name} is a link" in use(run, recwarn) or RunFolder(run).last_step() == 30
    assert contents(private) == before


def test_a_copy_made_of_hard_links_trains_on_and_the_original_stays(run, tmp_path, pictures):
    (run / "curve.png").write_text(SECRET)
    (run / ".jaxrl-hier.lock").write_text(SECRET)
    before = contents(run)
    copy = shutil.copytree(run, tmp_path / "copy", copy_function=os.link)
    train(Climber, copy, steps=30)
    assert contents(run) == before and [row["step"] for row in rows_of(copy)] == [25, 30]


@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_a_picture_takes_the_place_of_a_link(run, private, kind, pictures):
    MAKERS[kind](private / "notes", run / "curve.png")
    train(Climber, run)
    assert Image.open(run / "curve.png").format == "PNG"
    assert (private / "notes").read_text() == SECRET


class Filmed(Dial):
    def render(self, state, extras):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize("name", ["video.gif", "video.webp"])
def test_a_video_goes_through_no_link_in_the_run(run, private, name):
    (run / name).symlink_to(private / "notes")
    (run / "films").symlink_to(private)
    arguments = {"episodes": 1, "settings": {"env": Filmed}}
    evaluate(run, video=run / name, **arguments)
    assert Image.open(run / name).format == name[6:].upper()
    with pytest.raises(UsageError, match="films is a link"):
        evaluate(run, video=run / "films" / name, **arguments)
    assert list(contents(private).values()) == [SECRET.encode()] * 2


def test_a_link_to_a_run_works_and_so_does_one_that_we_never_touch(run, tmp_path):
    (tmp_path / "latest").symlink_to(run)
    (run / "project").symlink_to(tmp_path)
    train(Climber, tmp_path / "latest", steps=30)
    assert load_policy(tmp_path / "latest").params == load_policy(run).params


def test_an_array_s_name_cannot_lead_out_of_its_checkpoint(tmp_path):
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False)
    ocp.Checkpointer(handler).save(tmp_path / "item", {"x": np.arange(3.0)})
    (tmp_path / "item/x").rename(tmp_path / "private")
    file = tmp_path / "item/_METADATA"
    text = file.read_text().replace('"x"', json.dumps(str(tmp_path / "private")))
    file.write_text(text.replace("'x'", repr(str(tmp_path / "private"))))
    with pytest.raises(ValueError, match="no OCDBT store"):
        items.read_item(tmp_path / "item")
