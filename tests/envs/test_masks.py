"""Action masks reach the agent as one flat entry, however and wherever a task gives them."""

import contextlib

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from masked import WAYS, Gate, JaxGate, legal

from jaxrl_hier import UsageError
from jaxrl_hier._settings.references import portable
from jaxrl_hier.envs import ToGymnasium
from jaxrl_hier.envs._masks import MaskField
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.build import make_vector_env, with_found_entries
from jaxrl_hier.run._engine.make_env import make_env


def played(env, kwargs, steps=7, **settings):
    """Play each entry's highest legal value. Return the observations before and after each step."""
    config = EnvConfig(id=portable(env), kwargs={"kind": "multi"} | kwargs, **settings)
    key, history = jax.random.PRNGKey(0), []
    with contextlib.closing(make_vector_env(config, 2)) as envs:
        reset, step, restart = (
            jax.jit(x) if envs.pure else x for x in (envs.reset, envs.step, envs.restart)
        )
        state, obs = reset(key, {})
        for time in range(steps):
            key = jax.random.PRNGKey(1 + time)
            masks = np.split(np.asarray(obs["action_mask"]), [3], 1)
            action = np.stack([(x * np.arange(x.shape[1])).argmax(1) for x in masks], 1)
            state, outcome = step(state, action + np.array([0, 1]), key)
            envs.check(state)
            history.append(jax.device_get((obs, outcome)))
            state, obs = restart(state, outcome.obs, outcome.terminated | outcome.truncated, key)
    return history


def assert_true_masks(history):
    for obs, outcome in history:
        for seen, is_final in ((obs, [False] * 2), (outcome.obs, outcome.terminated)):
            assert seen.keys() == {"observation", "action_mask"}
            for i in range(2):
                mask = np.concatenate(legal("multi", seen["observation"][i].argmax()))
                assert seen["action_mask"][i].tolist() == (mask * (not is_final[i])).tolist()
    assert any((x.terminated | x.truncated).any() for _, x in history)


def wrapped_jax_gate(**kwargs):
    return gymnasium.Wrapper(ToGymnasium(JaxGate(**kwargs)))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("env", [Gate, JaxGate, wrapped_jax_gate])
def test_each_observation_has_its_own_mask_and_so_has_the_last(env, way):
    assert_true_masks(played(env, {"way": way, "in_parts": way != "info"}))


def gates(num_envs, mode, listed=False, **kwargs):
    makers = [lambda i=i: Gate(length=2 + 3 * i, **kwargs) for i in range(num_envs)]
    vector = SyncVectorEnv(makers, autoreset_mode=AutoresetMode[mode])
    return DictInfoToList(vector) if listed else vector


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
@pytest.mark.parametrize(
    "kwargs", [{"way": "observation"}, {"way": "info", "in_parts": True}, {"listed": True}]
)
def test_a_ready_made_vector_gives_masks_in_every_mode(mode, kwargs):
    assert_true_masks(played(gates, kwargs | {"mode": mode}, time_limit=3))


@pytest.mark.thorough
def test_workers_find_a_mask_in_info():
    assert_true_masks(played(Gate, {}, workers=1))


def test_a_jax_environment_ignores_workers_but_not_its_mask():
    assert make_vector_env(EnvConfig(id=portable(JaxGate), workers=2), 2).spec.masked


MIXED = spaces.Dict(
    a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.Tuple([spaces.MultiDiscrete([2, 3])])
)


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 1, 1, 1, 0, 1],
        np.float32([[0, 1, 1, 1, 1, 0, 1]]),
        {"c": (([1, 1], [True, False, True]),), "a": [0, 1]},
        {"a": [0, 1], "b": None, "c": [(None, [1, 0, 1])]},
        ([0, 1], None, [1, 1, 1, 0, 1]),
        ([0, 1], [1, 1, 1, 0, 1]),
    ],
)
def test_a_mask_may_be_flat_or_in_parts(mask):
    field = MaskField(MIXED, "It")
    assert field(mask).tolist() == field.traced(mask, False)[0].tolist() == [0, 1, 1, 1, 1, 0, 1]


@pytest.mark.parametrize(
    "mask",
    [
        None,
        "0111101",
        [1] * 8,
        [2] * 7,
        [0.5] * 7,
        [np.nan] * 7,
        [-np.inf] + [0] * 6,
        {"a": [0, 1]},
        ([0, 1, 1], [1, 1, 0, 1]),
    ],
)
def test_any_other_mask_is_refused(mask):
    with pytest.raises(UsageError, match="It must be 7 flags of 0 or 1"):
        MaskField(MIXED, "It")(mask)


def test_a_tuple_may_list_every_entry_of_a_nested_space():
    space = spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 3])])
    assert MaskField(space, "It")(([0, 1], [1, 0], [0, 0, 1])).tolist() == [0, 1, 1, 0, 0, 0, 1]


def faulty(fault, compiled=False, **kwargs):
    class Faulty(JaxGate if compiled else Gate):
        def _shown(self, state, time, xp):
            obs, info = super()._shown(state, time, xp)
            if fault == "stuck":
                info["action_mask"] = info["action_mask"] & ((time < 2) | (xp.arange(7) < 3))
            if fault == "scaled":
                info["action_mask"] = info["action_mask"] * (1 + time)
            return ({"x": obs, **info}, {}) if fault == "unlisted" else (obs, info)

        def reset(self, *key, **options):
            *rest, info = super().reset(*key, **options)
            return *rest, {} if fault == "late" else info

    return Faulty(**kwargs)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"fault": "stuck"}, "forbids every value of the action's entry 1"),
        ({"fault": "stuck", "compiled": True}, "allow an action in every state but"),
        ({"fault": "scaled"}, r'info\["action_mask"\] must be 7 flags'),
        ({"fault": "scaled", "compiled": True}, r'info\["action_mask"\] must be 7 flags'),
        ({"fault": "unlisted"}, "observation_space does not list"),
    ],
)
def test_a_faulty_mask_is_refused_by_name(kwargs, message):
    with pytest.raises(UsageError, match=message):
        played(faulty, kwargs)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_time_limit_excuses_an_empty_mask_and_a_late_mask_is_refused(compiled):
    played(faulty, {"fault": "stuck", "compiled": compiled}, time_limit=2)
    config = EnvConfig(id=portable(faulty), kwargs={"fault": "late", "compiled": compiled})
    envs, key = make_vector_env(config, 1), jax.random.PRNGKey(0)
    state, obs = envs.reset(key, {})
    with pytest.raises(UsageError, match="but not at its first reset"):
        envs.step(state, (obs.argmax(1) + 1) % 3, key)


def test_pairings_that_would_lose_the_mask_are_refused():
    with pytest.raises(UsageError, match=r"VectorEnv cannot give its masks by action_masks\(\)"):
        played(gates, {"way": "method", "mode": "SAME_STEP"})
    with pytest.raises(UsageError, match=r"Set env\.action_repeat to 1"):
        played(Gate, {}, action_repeat=2)


class Drawn(JaxGate):
    def render(self, state, extras=()):
        return np.full((16, 16, 3), state[0], np.uint8)


def test_a_mask_outlives_pixels_stacks_and_a_simulator_s_state():
    settings = {"id": portable(Drawn), "kwargs": {"way": "observation"}, "simulator": True}
    env = make_env(EnvConfig(**settings, pixels=16, frame_stack=2))
    obs, _ = env.reset(seed=0)
    assert obs.keys() == {"observation", "state", "action_mask"}
    assert obs["action_mask"].tolist() == legal("discrete", obs["observation"].max())[0].tolist()
    assert obs["observation"].shape == (2, 16, 16, 3) and env.observation_space.contains(obs)


class GoalGate(Gate):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        names = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict(dict.fromkeys(names, self.observation_space))

    def _shown(self, state, time, xp):
        obs, info = super()._shown(state, time, xp)
        return {"observation": obs, "achieved_goal": obs, "desired_goal": np.eye(3)[0]}, info

    def _reward(self, action, xp):
        return self.state == 0

    def compute_reward(self, achieved, desired, info):
        return np.sum(achieved * desired, -1)


@pytest.mark.parametrize("kind", ["discrete", "multi", "bits", "mixed"])
def test_a_goal_task_is_tried_with_legal_actions(kind):
    kwargs = {"kind": kind, "way": "method" if kind == "bits" else "info"}
    config = with_found_entries(EnvConfig(id=portable(GoalGate), kwargs=kwargs))
    envs = make_vector_env(config, 1)
    assert {"desired_goal", "action_mask"} < envs.spec.observation_space.keys()
    assert envs.spec.goal_functions.compute_reward(np.eye(3)[1], np.eye(3)[1], {}) == 1


def test_without_masks_or_discrete_actions_a_task_is_as_it_was():
    env = make_env(EnvConfig(id="Taxi-v4", action_masks=False))
    assert env.observation_space == spaces.Discrete(500) and env.reset(seed=0)[1] == {}
    assert "action_mask" not in env.step(0)[4]
