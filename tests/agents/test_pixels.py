"""Agents behind the small encoder, with stacks and random shifts."""

import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces
from harness import build, collect
from probes import box

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents import SAC, SACConfig
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.core import EnvSpec, Transition
from jaxrl_hier.core._trees import named_leaves
from jaxrl_hier.run._engine.build import make_camera
from jaxrl_hier.run._engine.make_env import make_env

KEY = jax.random.key(0)
PENDULUM = "jaxrl_hier/PixelPendulum-v0"
SMALL = {
    "agent": {"hidden": [8], "critic_hidden": [8], "batch_size": 8, "capacity": 200},
    "agent.warmup_steps": 20,
    "env": {"num_envs": 2, "time_limit": 28},
}
MODEL = {"agent.model": {"hidden": [8], "batch_size": 4}, "agent.keypoints.count": 2}


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("sac", {"agent": {"convolutions": True, "image_layers": "patches"}}),
        ("ppo", {"agent.image_layers": "patches"}),
        ("planet", {"agent.model.image_layers": "patches"}),
    ],
)
def test_each_family_takes_stacks_of_any_size_through_patches(preset, settings):
    _, loop = build(preset, PENDULUM, settings, {"env": {"pixels": 20, "frame_stack": 2}})
    kernels = {x.shape[:3] for _, x in named_leaves(loop.shapes().learner) if x.ndim == 4}
    assert (4, 4, 2 * 3) in kernels and not any(x[0] == 8 for x in kernels)


@pytest.mark.parametrize("together", [False, True])
def test_a_stack_moves_as_one_and_a_window_may_too(together):
    space = spaces.Box(0, 255, (2, 16, 16, 1), np.uint8)
    config = SACConfig(convolutions=True, random_shift=2, capacity=200)
    image = np.zeros((3, 50, 16, 16, 2), np.float32)
    image[:, :, 8, 8] = 1
    inputs, zero = (
        NetworkInputs(np.zeros((3, 50, 0)), (), images={"image": image}),
        image[..., 0, 0, 0],
    )
    experience = SAC(EnvSpec(space, box(1, 1)), config).experience
    moved = experience.shifted(Transition(inputs, zero, zero, inputs, zero), KEY, together=together)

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


@pytest.mark.thorough
def test_storing_frames_once_changes_no_episode():
    def episodes(once):
        settings = {"agent": {"store_frames_once": once, "n_step": 2}, "env.frame_stack": 3}
        pace = {"agent.warmup_steps": 100, "agent.update_every": 20}
        _, loop = build("sac", PENDULUM, SMALL, settings, pace)
        learner = collect(loop, 2)
        return loop.agent.replay_steps(learner), sum(
            x.nbytes for x in jax.tree.leaves(learner.replay)
        )

    (compact, small), (plain, large) = episodes(True), episodes(False)
    chex.assert_trees_all_equal(compact, plain)
    assert plain.first.sum() == 4 and small < large / 4


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("sac", {"agent.random_shift": 2}, "random_shift needs convolutions"),
        ("sac", {"env.frame_stack": 2}, "frame_stack needs a uint8 image"),
        ("sac", {"env.frame_stack": 0}, "frame_stack must be"),
    ],
)
def test_a_setting_for_images_is_refused_without_them(preset, settings, message):
    with pytest.raises(UsageError, match=message):
        build(preset, "Pendulum-v1", settings)


@pytest.mark.slow
def test_a_resumed_run_from_pixels_equals_a_whole_one(tmp_path, no_pictures):
    settings = SMALL | MODEL | {"eval.episodes": 0, "env.frame_stack": 1}
    for name, steps in (("whole", 320), ("split", 160)):
        jaxrl_hier.train("value-plan-pixels", tmp_path / name, steps=steps, settings=settings)
    jaxrl_hier.train("value-plan-pixels", tmp_path / "split", steps=320)
    whole, split = (jaxrl_hier.load_run(tmp_path / x).state for x in ("whole", "split"))
    chex.assert_trees_all_equal(whole, split)
    decisions = 320 // 2  # The preset holds each action for two steps.
    assert whole.replay.size == decisions and whole.stored_points.points["image"][:decisions].all()
