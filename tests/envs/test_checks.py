"""Each value that an environment returns reaches the agent unchanged, or is refused."""

import decimal
import fractions

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import Recorder, box

from jaxrl_hier import Policy, UsageError
from jaxrl_hier.core import EnvSpec, index, zeros
from jaxrl_hier.envs import JaxEnv, Pixels, ToGymnasium
from jaxrl_hier.envs._adapters.wrappers import ActionRepeat, Checked
from jaxrl_hier.envs._vector import HostVectorEnv, JaxVectorEnv

KEY = jax.random.PRNGKey(0)
IMAGE = spaces.Box(0, 255, (16, 16, 3), np.uint8)
COUNTS = spaces.Box(0, 2**40, (1,), np.int64)
PAIR = spaces.Tuple([spaces.Discrete(3), box(1)])
NAMED = spaces.Dict(a=box(1), b=box(2))
PLAIN = {"reward": 0.0, "terminated": False, "truncated": False, "info": {}}


class Scripted(gymnasium.Env):
    """Returns the given values from every step, and the `frame` when it renders."""

    action_space, render_mode = box(1, 1), "rgb_array"

    def __init__(self, space=None, frame=None, **given):
        self.observation_space, self.frame = box(1) if space is None else space, frame
        self.result = {"obs": zeros(self.observation_space), **PLAIN} | given

    def reset(self, *, seed=None, options=None):
        return zeros(self.observation_space), {}

    def step(self, action):
        return tuple(self.result.values())

    def render(self):
        return self.frame


class JaxScripted(JaxEnv):
    """`Scripted` in JAX. The values pass through the state, so they are unknown while tracing."""

    action_space = box(1, 1)

    def __init__(self, **given):
        self.host = Scripted(**given)
        self.observation_space = self.host.observation_space

    def reset(self, key):
        return jax.tree.map(jnp.asarray, self.host.step(None)), zeros(self.observation_space)

    def step(self, state, action, key):
        return state, state


def on_host(signals=(), repeat=1, **given):
    """Step a plain environment and a scripted one together, and return the latter's outcome."""
    plain = Scripted(given.get("space"), info=dict.fromkeys(signals, 0.0))
    envs = [Checked(env, signals) for env in (plain, Scripted(**given))]
    envs = [ActionRepeat(env, repeat, signals) for env in envs] if repeat > 1 else envs
    spec = EnvSpec(plain.observation_space, plain.action_space, signals=signals)
    batch = HostVectorEnv(envs, spec)
    state, _ = batch.reset(KEY, {})
    return jax.tree.map(lambda x: x[1], batch.step(state, np.zeros((2, 1)), KEY)[1])


def compiled(signals=(), repeat=1, **given):
    batch = JaxVectorEnv(JaxScripted(**given), 1, 1000, repeat, signals)

    @jax.jit
    def step_and_restart():
        state, outcome = batch.step(batch.reset(KEY, {})[0], jnp.zeros((1, 1)), KEY)
        return batch.restart(state, outcome.obs, jnp.ones(1, bool), KEY)[0], outcome

    state, outcome = step_and_restart()
    batch.check(state)
    return jax.tree.map(lambda x: np.asarray(x)[0], outcome)


def in_a_policy(space, obs):
    class Echo(Recorder):
        def act(self, policy, memory, obs, key, *, greedy):
            return jnp.zeros(1), memory, obs

    spec = EnvSpec(space, box(1, 1))
    policy = Policy(Echo(spec), (), spec)
    policy(obs)
    return policy.extras


WRONG_OBSERVATIONS = {
    "channels first": (IMAGE, np.zeros((3, 16, 16), np.uint8)),
    "a flattened frame": (IMAGE, np.zeros(768, np.uint8)),
    "fractions as uint8": (IMAGE, np.full((16, 16, 3), 0.75)),
    "over 255": (IMAGE, np.full((16, 16, 3), 256)),
    "under 0": (IMAGE, np.full((16, 16, 3), -1)),
    "NaN as uint8": (IMAGE, np.full((16, 16, 3), np.nan)),
    "transposed": (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2))),
    "one number for two": (box(2), 1.0),
    "complex": (box(1), np.array([1 + 2j])),
    "past the last choice": (spaces.Discrete(3), 3),
    "before the first choice": (spaces.Discrete(3, start=-1), -2),
    "between choices": (spaces.Discrete(3), 1.5),
    "past one of many choices": (spaces.MultiDiscrete([2, 5]), np.array([2, 2])),
    "not binary": (spaces.MultiBinary(2), np.array([0, 2])),
    "a longer tuple": (PAIR, (0, np.zeros(1), 7)),
    "a missing entry": (NAMED, {"a": np.zeros(1)}),
    "an array for a dict": (NAMED, np.zeros(3)),
    "None": (box(1), None),
}
NOT_IN_JAX = {
    "text": (box(1), ["1.5"]),
    "ragged": (box(2), [1.0, [2.0, 3.0]]),
    "past float32": (box(1), np.array([1e39])),
    "past int32": (COUNTS, np.array([2**33])),
}


@pytest.mark.parametrize("name", WRONG_OBSERVATIONS | NOT_IN_JAX)
def test_a_wrong_observation_is_refused(name):
    space, obs = (WRONG_OBSERVATIONS | NOT_IN_JAX)[name]
    paths = [on_host, in_a_policy] + [compiled] * (name in WRONG_OBSERVATIONS)
    for path in paths:
        with pytest.raises(UsageError, match=r"The observation.* must be"):
            path(space=space, obs=obs)


@pytest.mark.parametrize(
    ("space", "obs", "expected"),
    [
        (box(2), np.array([0.1, 3e38]), np.float32([0.1, 3e38])),
        (box(2), [1, True], np.float32([1, 1])),
        (box(1), 2.5, np.float32([2.5])),
        (box(2, 1), np.array([[5.0, -7.0]]), np.float32([5, -7])),
        (IMAGE, np.full((16, 16, 3), 255.0), np.full((16, 16, 3), 255, np.uint8)),
        (COUNTS, np.array([2**31 - 1]), np.int32([2**31 - 1])),
        (spaces.Discrete(3, start=-1), -1, np.int32(-1)),
        (spaces.Discrete(3), np.array([2.0]), np.int32(2)),
        (PAIR, [True, [4]], (np.int32(1), np.float32([4]))),
        (NAMED, {"c": 0, "b": (2, 3), "a": 1}, {"a": np.float32([1]), "b": np.float32([2, 3])}),
    ],
)
def test_a_harmless_form_of_an_observation_keeps_its_values(space, obs, expected):
    results = on_host(space=space, obs=obs).obs, compiled(space=space, obs=obs).obs
    is_batch = isinstance(obs, np.ndarray) and obs.shape == (1, *space.shape)
    for result in (*results, index(in_a_policy(space, obs), 0 if is_batch else ())):
        jax.tree.map(lambda *pair: np.testing.assert_equal(*pair, strict=True), result, expected)


def test_environments_may_share_one_buffer():
    buffer = [0.0]

    class Sharing(Scripted):
        def step(self, action):
            buffer[0] = float(action[0])
            return buffer, buffer, False, False, {}

    batch = HostVectorEnv([Checked(Sharing()), Checked(Sharing())], EnvSpec(box(1), box(1, 1)))
    _, outcome = batch.step({}, np.array([[1.0], [2.0]]), KEY)
    assert outcome.obs[:, 0].tolist() == outcome.reward.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("given", "message", "exists_in_jax"),
    [
        ({"reward": [1, -10]}, "A reward", True),
        ({"reward": np.zeros(0)}, "A reward", True),
        ({"reward": None}, "A reward", True),
        ({"reward": 1j}, "A reward", True),
        ({"reward": "1"}, "A reward", False),
        ({"reward": 1e39}, "A reward", False),
        ({"reward": 10**400}, "A reward", False),
        ({"terminated": np.array([False, True])}, "terminated", True),
        ({"terminated": 0.5}, "terminated", True),
        ({"terminated": None}, "terminated", True),
        ({"terminated": "False"}, "terminated", False),
        ({"truncated": {}}, "truncated", True),
        ({"info": 3}, "info", True),
        ({"info": {"is_success": [True, False]}}, "success", True),
        ({"info": {"success": 100}}, "success", True),
        ({"info": {"success": "no"}}, "success", False),
        ({"info": {"cost": [1, 2]}, "signals": ("cost",)}, "cost", True),
        ({"info": {"cost": None}, "signals": ("cost",)}, "cost", True),
        ({"signals": ("cost",)}, "cost", True),
    ],
)
def test_a_wrong_reward_flag_or_info_is_refused(given, message, exists_in_jax):
    for path, repeat in [(on_host, 1), (on_host, 3)] + [(compiled, 2)] * exists_in_jax:
        with pytest.raises(UsageError, match=message):
            path(repeat=repeat, **given)


@pytest.mark.parametrize(
    "one",
    [1, True, np.uint8(1), np.float16(1), np.float64(1), [1.0], np.ones((1, 1)), np.array(1)],
    ids=repr,
)
@pytest.mark.parametrize("path", [on_host, compiled])
def test_a_harmless_form_of_a_number_keeps_its_value(one, path):
    info = {"is_success": one, "cost": one}
    outcome = path(reward=one, truncated=one, info=info, signals=("cost",))
    assert outcome[1:] == (1, False, True, {"success": 1, "cost": 1})


@pytest.mark.parametrize(
    "reward", [np.uint8(200), True, fractions.Fraction(1, 4), decimal.Decimal("0.5")], ids=repr
)
def test_a_repeat_sums_numbers_of_any_type_and_keeps_the_last_success(reward):
    info = {"success": True, "cost": reward, "note": "left alone"}
    outcome = on_host(reward=reward, info=info, signals=("cost", "success"), repeat=3)
    assert outcome.reward == outcome.info["cost"] == 3 * float(reward)
    assert outcome.info["success"] == 1


def test_an_info_of_none_is_empty():
    assert np.isnan(on_host(info=None).info["success"])


def test_a_policy_and_a_jax_environment_behind_gymnasium_refuse_a_wrong_reward():
    spec = EnvSpec(box(1), box(1, 1))
    with pytest.raises(UsageError, match="A reward"):
        Policy(Recorder(spec), (), spec)([0], [1, -10])
    env = ToGymnasium(JaxScripted(reward=np.array([1, -10])))
    env.reset()
    with pytest.raises(UsageError, match=r"A reward.*\[1, -10\]"):
        env.step(np.zeros(1))


@pytest.mark.parametrize(
    "frame", [np.full((20, 20, 3), 0.75), np.zeros((3, 20, 20), np.uint8), None, "ansi text"]
)
def test_a_wrong_rendered_frame_is_refused(frame):
    with pytest.raises(UsageError, match="A rendered frame"):
        Pixels(Scripted(frame=frame), 16).reset()


@pytest.mark.parametrize("shape", [(20, 20), (20, 20, 1), (20, 20, 4)])
def test_a_grey_frame_or_one_with_alpha_becomes_rgb(shape):
    frame, _ = Pixels(Scripted(frame=np.full(shape, 7.0)), 16).reset()
    np.testing.assert_equal(frame, np.full((16, 16, 3), 7, np.uint8), strict=True)


@pytest.mark.parametrize("name", ["channels first", "fractions as uint8"])
def test_a_wrong_image_is_refused_before_it_is_resized(name):
    space, obs = WRONG_OBSERVATIONS[name]
    with pytest.raises(UsageError, match="An image in the observation"):
        Pixels(Scripted(space, obs=obs), 32).step(np.zeros(1))
