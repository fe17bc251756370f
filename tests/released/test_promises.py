"""Programs written against a release keep working, and its runs keep opening."""

import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from released.record import MORE_RUNS, RUNS, interface, recorded

import jaxrl_hier
from jaxrl_hier.core._renames import RENAMED
from jaxrl_hier.run._engine.build import make_agent, make_vector_env
from jaxrl_hier.run._engine.loop import Loop, LoopState
from jaxrl_hier.run._storage.checkpoints import Checkpoints
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._storage.migrations import FORMAT_VERSION

HERE = Path(__file__).parent
ARCHIVES = {"format-1": RUNS, "format-2": RUNS, "format-2-more": MORE_RUNS}
STORED = [(archive, preset) for archive, runs in ARCHIVES.items() for preset in runs]
QUICK_TO_TRAIN = (("format-1", "td3"), ("format-2-more", "sac-her"))


def test_every_addition_to_the_interface_is_recorded():
    """`python tests/released/record.py interface` records them."""
    assert interface().items() <= (recorded("interface.txt") | recorded("additions.txt")).items()


def test_every_released_call_still_binds():
    """Parameters keep their order and their defaults, and new ones have defaults.

    Flax adds `name` after a module's own parameters.

    `test_old_spellings.py` shows that a renamed one is still taken by its old name.
    """

    def respelled(word):
        return re.sub(r"\w+$|\w+(?==)", lambda name: RENAMED.get(name[0], name[0]), word)

    today = interface()
    for name, released in recorded("interface.txt").items():
        present = today[name if name in today else respelled(name)]
        released = [word if word in present else respelled(word) for word in released]
        positional = [word for word in released if word[0] != "*" and word != "name="]
        if not name.startswith("command "):  # Flags have no order.
            assert present[: len(positional)] == positional, name
        assert set(released) <= set(present), name
        assert all(word.endswith("=") for word in set(present) - set(released)), name


@pytest.mark.parametrize(("archive", "preset"), STORED)
def test_a_stored_run_opens_whole_scores_the_same_and_is_filmed(archive, preset, tmp_path):
    shutil.unpack_archive(HERE / f"{archive}.zip", tmp_path)
    run, video = tmp_path / preset, tmp_path / "video.gif"
    stored = json.loads((run / "score.json").read_text())
    score = jaxrl_hier.evaluate(run, episodes=1, video=video)
    assert score.pop("sampled", False) == (preset == "ppo-explore")
    assert score.keys() == stored.keys()
    assert score["return_mean"] == pytest.approx(stored["return_mean"], rel=1e-4)
    with Image.open(video) as film:
        assert np.std(film.convert("RGB")) > 5

    config = RunFolder(run).config()
    batch = make_vector_env(config.env, config.env.num_envs)
    loop = Loop(make_agent(config, batch.spec), batch)
    train = loop.shapes()
    shapes = jax.eval_shape(loop.start, train) if loop.pure else LoopState(train, None)
    step, _, state = Checkpoints(run).restore("state", shapes)
    assert step == stored["step"] == loop.steps(state.train)[1]
    assert jaxrl_hier.report(run, tmp_path / "report", metric="seconds")[0]["finished"] == 1


@pytest.mark.parametrize(
    ("archive", "preset"),
    [pytest.param(*x, marks=[] if x in QUICK_TO_TRAIN else pytest.mark.slow) for x in STORED],
)
def test_a_stored_run_trains_on(archive, preset, tmp_path, no_pictures):
    shutil.unpack_archive(HERE / f"{archive}.zip", tmp_path)
    run = tmp_path / preset
    step = json.loads((run / "score.json").read_text())["step"]
    jaxrl_hier.train(preset, run, steps=2 * step)
    last = RunFolder(run).last_step()
    manifest = json.loads((run / f"checkpoints/{last}/manifest.json").read_text())
    assert manifest["format_version"] == FORMAT_VERSION
    assert jaxrl_hier.evaluate(run, episodes=1)["step"] == last >= 2 * step
