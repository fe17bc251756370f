"""Action repeat and pixels."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from probes import Dial, Lamp, Recorder, box, named

from jaxrl_hier import Policy, UsageError
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.envs import Pixels, ToGymnasium
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.build import make_vector_env
from jaxrl_hier.run._engine.loop import Loop
from jaxrl_hier.run._engine.make_env import make_env, time_limit


@pytest.mark.parametrize("env", ["Counter", "HostCounter"])
@pytest.mark.parametrize("terminates", [False, True])
def test_a_repeat_sums_rewards_and_stops_where_the_episode_does(env, terminates):
    limit = {"kwargs": {"ends_at": 7}} if terminates else {"time_limit": 7}
    batch = make_vector_env(EnvConfig(id=named(env), action_repeat=3, **limit), 2)
    assert batch.pure == (env == "Counter")
    loop = Loop(Recorder(batch.spec), batch)
    steps = loop.advance(loop.init(jax.random.PRNGKey(0)), 1, update=False).train.learner.items
    assert loop.cycle_steps == 5 * 2 * 3
    assert steps.reward[:5, 1].tolist() == [3, 3, 1, 3, 3]
    assert steps.next_obs[:5, 1, 0].tolist() == [3, 6, 7, 3, 6]
    assert steps.terminated[:5, 1].tolist() == [0, 0, terminates, 0, 0]
    assert steps.truncated[:5, 1].tolist() == [0, 0, not terminates, 0, 0]


def wrapped_dial():
    return gymnasium.Wrapper(ToGymnasium(Dial()))


def test_a_wrapped_jax_environment_keeps_its_time_limit():
    assert time_limit(make_env(EnvConfig(id=f"{__file__}:wrapped_dial"))) == 7


def test_a_repeat_keeps_the_options_of_the_reset():
    batch = make_vector_env(EnvConfig(id="jaxrl_hier/PointMaze-v0", action_repeat=3), 5)
    key, target = jax.random.PRNGKey(0), np.array([8.0, 0.0])

    @jax.jit
    def restarted():
        state, _ = batch.reset(key, {"target": target})
        state, outcome = batch.step(state, np.zeros((5, 2)), key)
        return batch.restart(state, outcome.obs, np.ones(5, bool), key)[1]

    obs = restarted()
    np.testing.assert_array_equal(obs["desired_goal"], [target] * 5)


def test_a_loaded_policy_holds_its_action_for_the_repeat():
    spec = EnvSpec(box(1), box(1, 1), action_repeat=3)
    policy = Policy(Recorder(spec), (), spec)
    actions = [policy([0])[0] for _ in range(7)]
    policy.reset()
    assert (np.diff([*actions, policy([0])[0]]) != 0).tolist() == [0, 0, 1, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("env", "repeat"),
    [("dm_control/cartpole-swingup-v0", 8), ("shimmy:dm_control/cheetah-run-v0", 4), ("Any-v0", 1)],
)
def test_the_automatic_repeat_is_the_published_one(env, repeat):
    assert EnvConfig(id=env, action_repeat="auto").action_repeat == repeat


def test_pixels_are_rendered_once_for_each_decision():
    env = make_env(EnvConfig(id=named("Lamp"), pixels="auto", action_repeat=3))
    env.reset()
    drawn = env.unwrapped.drawn
    frame, reward, *_ = env.step(np.float32([0.5]))
    assert (frame.shape, reward, env.unwrapped.drawn - drawn) == ((64, 64, 3), 1.5, 1)
    assert (frame[:32, :, 0] == 3).all() and frame.sum() == 3 * 32 * 64


def test_images_are_kept_or_resized_and_a_blind_environment_is_refused():
    config = {"id": "jaxrl_hier/PixelPendulum-v0"}
    assert make_vector_env(EnvConfig(**config, pixels="auto"), 1).pure
    assert make_env(EnvConfig(**config, pixels=64)).reset()[0].shape == (64, 64, 3)
    stack = gymnasium.wrappers.FrameStackObservation(Pixels(Lamp("rgb_array"), 40), 2)
    assert Pixels(stack, 32).observation_space == spaces.Box(0, 255, (2, 32, 32, 3), np.uint8)
    with pytest.raises(UsageError, match="Cannot observe pixels"):
        make_env(EnvConfig(id=named("HostCounter"), pixels=64))


def test_the_images_of_a_dict_are_resized_in_place_and_it_can_still_be_filmed():
    env = make_env(EnvConfig(id=named("Camera"), pixels=32), filmed=True)
    obs, _ = env.reset()
    assert obs["joint"] == 2 and obs["eye"].shape == env.observation_space["eye"].shape == (
        32,
        32,
        3,
    )
    assert (obs["eye"] == 9).all() and env.render_mode == "rgb_array"
