"""`value-plan` on keypoints, whose batches come from stored points and not from pixels."""

import chex
import jax
import numpy as np
import pytest
from harness import build, collect

import jaxrl_hier
from jaxrl_hier import UsageError

KEY = jax.random.key(0)
PENDULUM = "jaxrl_hier/PixelPendulum-v0"
SMALL = {
    "agent": {"hidden": [8], "critic_hidden": [8], "batch_size": 8, "capacity": 200},
    "agent.keypoints": {"count": 3, "channels": 4, "batch_size": 2, "refreshed_per_step": 1},
    "agent.model": {"hidden": [8], "batch_size": 4},
    "agent.imagined_fraction": 0,
    "env": {"num_envs": 2, "time_limit": 28, "pixels": 16},
}


@pytest.fixture(scope="module", params=[1, 3])
def collected(request):
    _, loop = build("value-plan-pixels", PENDULUM, SMALL, {"env.frame_stack": request.param})
    return loop.agent, collect(loop, 2)


def with_new_encoders(learner):
    encoders = jax.tree.map(lambda x: 3 * x, learner.keypoints.averaged_encoders)
    return learner._replace(keypoints=learner.keypoints._replace(averaged_encoders=encoders))


def distances(agent, learner):
    """Return how far each feature of a batch lies from the nearest that the pixels give."""
    batch, _ = jax.jit(agent.sample, static_argnums=2)(learner, KEY, 64)
    stored = learner.replay.contents()
    features = jax.jit(agent.features)
    true = np.concatenate(
        [features(agent.policy(learner), x) for x in (stored.obs, stored.next_obs)]
    )
    drawn = np.concatenate([batch.obs.state, batch.next_obs.state])
    return np.abs(drawn[:, None] - true).max(2).min(1)


@pytest.mark.thorough
def test_stored_points_catch_up_with_a_changed_encoder(collected):
    agent, learner = collected
    learner, refresh = with_new_encoders(learner), jax.jit(agent.keypoints.refresh)
    assert distances(agent, learner).min() > 1e-3
    for _ in range(4):  # Each takes 20 frames. There are 40, and up to 18 that begin episodes.
        learner = refresh(learner)
    assert distances(agent, learner).max() < 1e-4


def test_features_are_the_newest_points_and_their_compressed_movements(collected):
    agent, learner = collected
    points = np.array([[[0.0, 0.5]], [[0.01, 0.5]], [[0.01, -0.5]]]).repeat(3, 1)
    variance = np.array([2, 0] * 3 + [1] * 6 + [1, 7] * 3)
    moments = learner.keypoints.moments._replace(mean=np.zeros(18), variance=variance)
    features = agent.keypoints.features(learner.keypoints._replace(moments=moments), {"x": points})
    expected = [0.01, -0.5] * 3 + [np.arcsinh(0.32) / 32, 0] * 3 + [0, -np.arcsinh(32) / 64] * 3
    np.testing.assert_allclose(features, expected, rtol=1e-4)


@pytest.mark.slow
def test_the_autoencoder_learns_to_redraw_frames():
    settings = {"agent.keypoints": {"channels": 16, "updates_per_step": 30, "batch_size": 8}}
    _, loop = build("value-plan-pixels", PENDULUM, SMALL, settings)
    learner, keypoints = collect(loop, 4), loop.agent.keypoints
    frames = {"image": learner.replay.contents().obs[:, -1]}
    before, _ = keypoints.loss(learner.keypoints, learner.stats, frames)
    learner, _ = jax.jit(keypoints.update)(learner, KEY)
    assert keypoints.loss(learner.keypoints, learner.stats, frames)[0] < before / 2


@pytest.mark.slow
def test_a_run_is_drawn_and_its_frozen_keypoints_learn_from_a_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    settings = SMALL | {"agent.warmup_steps": 10, "env.action_repeat": 1, "eval.episodes": 1}
    run = jaxrl_hier.train("value-plan-pixels", tmp_path / "run", steps=60, settings=settings)
    assert (run / "keypoints.png").exists()
    jaxrl_hier.export(run, "frames-v0")

    settings |= {"init_from.freeze": ["encoder"]}
    later = jaxrl_hier.Training(
        "value-plan-pixels", init_from=run, data="frames-v0", settings=settings
    )
    later.advance(60)
    stored = jaxrl_hier.load_run(run).state
    chex.assert_trees_all_equal(later.state.keypoints, stored.keypoints)
    assert later.state.actor_critic.log_temperature != stored.actor_critic.log_temperature


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.convolutions": False}, "keypoints needs convolutions"),
        ({"agent.store_frames_once": False}, "keypoints needs store_frames_once"),
        ({"agent.random_shift": 2}, "random_shift needs keypoints to be null"),
        ({"agent.keypoints.count": 0}, "count must be"),
    ],
)
def test_settings_that_keypoints_cannot_follow_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        build("value-plan-pixels", PENDULUM, settings)
