"""Agents behind the small encoder, with stacks and random shifts."""

import chex
import jax
import numpy as np
import pytest
from harness import build
from tiny import AGENTS, KEY, after_wandering, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents._parts.encoders import shifted
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.core import Transition
from jaxrl_hier.core._trees import named_leaves
from jaxrl_hier.run._engine.build import make_camera
from jaxrl_hier.run._engine.make_env import make_env

PENDULUM = "jaxrl_hier/PixelPendulum-v0"


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("sac", {"image_layers": "patches", "random_shift": 2}),
        ("ppo", {"image_layers": "patches"}),
        ("planet", {"model.image_layers": "patches"}),
    ],
)
def test_each_family_takes_stacks_of_any_size_through_patches(preset, settings):
    learner = tiny(preset, PENDULUM, settings, pixels=20, frame_stack=2).shapes().learner
    kernels = {x.shape[:3] for _, x in named_leaves(learner) if x.ndim == 4}
    assert (4, 4, 2 * 3) in kernels and not any(x[0] == 8 for x in kernels)


@pytest.mark.parametrize("together", [False, True])
def test_a_stack_moves_as_one_and_a_window_may_too(together):
    image, zero = np.zeros((3, 50, 16, 16, 2), np.float32), np.zeros((3, 50))
    image[:, :, 8, 8] = 1
    inputs = NetworkInputs(np.zeros((3, 50, 0)), (), images={"image": image})
    steps = Transition(inputs, zero, zero, inputs, zero)
    moved = jitted(lambda *x: shifted(*x, 2, together=together), steps, KEY)

    images = np.stack([x.images["image"] for x in (moved.obs, moved.next_obs)])
    places = images.reshape(6, 50, 256, 2).argmax(2)
    assert (places[..., 0] == places[..., 1]).all()
    assert set(places.ravel() // 16) == set(places.ravel() % 16) == {6, 7, 8, 9, 10}
    assert (places == places[0]).all() == together == (places[:3] == places[3:]).all()


def test_a_video_s_policy_sees_the_stacks_that_it_was_trained_on():
    config, _ = build("value-plan-pixels", PENDULUM)
    trained, filmed, push = make_env(config.env), make_camera(config), np.ones(1, np.float32)
    np.testing.assert_array_equal(trained.reset(seed=0)[0], filmed.reset(seed=0)[0])
    for _ in range(3):
        stacks = [filmed.step(push)[0] for _ in range(config.env.action_repeat)]
        np.testing.assert_array_equal(trained.step(push)[0], stacks[-1])
    assert (stacks[-1][0] != stacks[-1][1]).any()


def test_storing_frames_once_changes_no_episode():
    def episodes(once):
        settings = {"store_frames_once": once, "n_step": 2, "update_every": 20}
        loop = tiny("sac", PENDULUM, settings, num_envs=2, time_limit=28, frame_stack=3)
        learner = after_wandering(loop, 2, lambda x: x._replace(actor_critic=None, stats=None))
        return loop.agent.replay_steps(learner), sum(x.nbytes for x in jax.tree.leaves(learner))

    (compact, small), (plain, large) = episodes(True), episodes(False)
    chex.assert_trees_all_equal(compact, plain)
    assert plain.first.sum() == 4 and small < large / 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.random_shift": 2}, "random_shift has no effect without convolutions on an image"),
        ({"env.frame_stack": 2}, "frame_stack needs a uint8 image"),
        ({"env.frame_stack": 0}, "frame_stack must be"),
    ],
)
def test_a_setting_for_images_is_refused_without_them(settings, message):
    with pytest.raises(UsageError, match=message):
        jaxrl_hier.Training("sac", env="Pendulum-v1", settings=settings)


@pytest.mark.slow
def test_a_resumed_run_from_pixels_equals_a_whole_one(tmp_path, no_pictures):
    settings = {"agent": AGENTS["value-plan-pixels"] | {"warmup_steps": 20}, "eval.episodes": 0}
    settings["env"] = {"num_envs": 2, "time_limit": 28, "frame_stack": 1}
    for name, steps in (("whole", 320), ("split", 160)):
        jaxrl_hier.train("value-plan-pixels", tmp_path / name, steps=steps, settings=settings)
    jaxrl_hier.train("value-plan-pixels", tmp_path / "split", steps=320)
    whole, split = (jaxrl_hier.load_run(tmp_path / x).state for x in ("whole", "split"))
    chex.assert_trees_all_equal(whole, split)
    decisions = 320 // 2  # The preset holds each action for two steps.
    assert whole.replay.size == decisions and whole.encoder.stored.points["image"][:decisions].all()
