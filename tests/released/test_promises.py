"""The runs that a release has stored keep opening."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from released.record import MORE_RUNS, RUNS

import jaxrl_hier
from jaxrl_hier.run._engine.build import make_agent, make_vector_env
from jaxrl_hier.run._engine.loop import Loop, LoopState
from jaxrl_hier.run._storage.checkpoints import Checkpoints
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._storage.migrations import FORMAT_VERSION

HERE = Path(__file__).parent
ARCHIVES = {"format-1": RUNS, "format-2": RUNS, "format-2-more": MORE_RUNS}
STORED = [(archive, preset) for archive, runs in ARCHIVES.items() for preset in runs]
QUICK_TO_TRAIN = (("format-1", "td3"), ("format-2-more", "sac-her"))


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
