"""`value-plan` on keypoints, whose batches come from stored points and not from pixels."""

import dataclasses

import chex
import jax
import numpy as np
import pytest
from harness import build
from tiny import AGENTS, KEY, after_wandering, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents import ValuePlan
from jaxrl_hier.agents._value_plan.keypoints import KeypointParams
from jaxrl_hier.core import RunningStats

PENDULUM = "jaxrl_hier/PixelPendulum-v0"
SMALL = {"keypoints.refreshed_per_step": 1, "imagined_fraction": 0}
ENV = {"num_envs": 2, "time_limit": 28, "pixels": 16}


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.thorough
def test_stored_points_catch_up_with_a_changed_encoder(stack):
    loop = tiny("value-plan-pixels", PENDULUM, SMALL, **ENV, frame_stack=stack)
    agent, learner = loop.agent, after_wandering(loop, 2, lambda learner: learner)
    params = learner.encoder.params
    params = params._replace(averaged_encoders=jax.tree.map(lambda x: 3 * x, params.encoders))
    learner = learner._replace(encoder=learner.encoder._replace(params=params))
    stored = learner.replay.buffer.contents()
    true = jitted(agent.features, agent.policy(learner), np.append(stored.obs, stored.next_obs, 0))
    sample = jax.jit(lambda learner: agent.sample(learner, KEY, 64)[0])

    def distances(learner):
        """Return how far each feature of a batch lies from the nearest that the pixels give."""
        batch = jax.device_get(sample(learner))
        drawn = np.concatenate([batch.obs.state, batch.next_obs.state])
        return np.abs(drawn[:, None] - true).max(2).min(1)

    assert distances(learner).min() > 1e-3
    frozen = ValuePlan(dataclasses.replace(agent.spec, frozen=("encoder",)), agent.config)
    update = jax.jit(frozen.encoder.update)
    for _ in range(4):  # Each takes 20 frames. There are 40, and up to 18 that begin episodes.
        encoder, _ = jax.device_get(update(learner.encoder, learner.replay, learner.stats, KEY))
        learner = learner._replace(encoder=encoder)
    assert distances(learner).max() < 1e-4


def test_features_are_the_newest_points_and_their_compressed_movements():
    agent = tiny("value-plan-pixels", PENDULUM, SMALL, **ENV, frame_stack=3).agent
    points = np.array([[[0.0, 0.5]], [[0.01, 0.5]], [[0.01, -0.5]]]).repeat(3, 1)
    moments = RunningStats(1.0, np.zeros(18), np.array([2, 0] * 3 + [1] * 6 + [1, 7] * 3))
    features = jitted(agent.encoder.features, KeypointParams({}, {}, {}, moments), {"x": points})
    expected = [0.01, -0.5] * 3 + [np.arcsinh(0.32) / 32, 0] * 3 + [0, -np.arcsinh(32) / 64] * 3
    np.testing.assert_allclose(features, expected, rtol=1e-4)


def test_an_update_trains_the_autoencoder_beside_the_model():
    loop = tiny("value-plan-pixels", PENDULUM, SMALL, **ENV, frame_stack=3)
    logged = loop.shapes().metrics.totals
    assert {"keypoints/image", "keypoints/image_concentration", "sac/critic_loss"} <= set(logged)


@pytest.mark.slow
def test_the_autoencoder_learns_to_redraw_frames():
    settings = {"keypoints": {"channels": 16, "updates_per_step": 30, "batch_size": 8}}
    loop = tiny("value-plan-pixels", PENDULUM, settings, **ENV)
    learner, keypoints = after_wandering(loop, 4, lambda learner: learner), loop.agent.encoder
    frames = {"image": learner.replay.buffer.contents().obs[:, -1]}
    loss = jax.jit(lambda x: keypoints.loss(x.encoders, x.decoders, learner.stats, frames)[0])
    trained, _ = jitted(keypoints.update, learner.encoder, learner.replay, learner.stats, KEY)
    assert loss(trained.params) < loss(learner.encoder.params) / 2


@pytest.mark.slow
def test_a_run_is_drawn_and_its_frozen_keypoints_learn_from_a_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    settings = {"agent": AGENTS["value-plan-pixels"] | {"warmup_steps": 10}, "eval.episodes": 1}
    settings["env"] = ENV | {"action_repeat": 1}
    run = jaxrl_hier.train("value-plan-pixels", tmp_path / "run", steps=60, settings=settings)
    assert (run / "keypoints.png").exists()
    jaxrl_hier.export(run, "frames-v0")

    settings |= {"init_from.freeze": ["encoder"]}
    later = jaxrl_hier.Training(
        "value-plan-pixels", init_from=run, data="frames-v0", settings=settings
    )
    later.advance(60)
    stored = jaxrl_hier.load_run(run).state
    chex.assert_trees_all_equal(later.state.encoder.params, stored.encoder.params)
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
