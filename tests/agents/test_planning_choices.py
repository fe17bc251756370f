"""The agents that plan, with discrete and mixed actions and with masks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import box
from tiny import AGENTS, KEY, jitted

from jaxrl_hier import UsageError
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.planner import Planner, PlannerConfig
from jaxrl_hier.core import EnvSpec, GoalFunctions, Step, batched_zeros, zeros
from jaxrl_hier.run._config.schema import agent_parts, preset_settings

MIXED = spaces.Dict(amount=box(1, 2), bit=spaces.MultiBinary(1), mode=spaces.Discrete(3, start=1))


def masked(actions, size, **parts):
    seen = spaces.Dict(observation=box(1), action_mask=spaces.MultiBinary(size), **parts)
    goals = GoalFunctions(lambda achieved, desired, info: -jnp.abs(achieved - desired).sum())
    return EnvSpec(seen, actions, masked=True, goal_functions=goals if parts else None)


def made(preset, spec, settings):
    layers = preset_settings(preset), {"agent": AGENTS[preset]}, {"agent": settings}
    cls, config = agent_parts(merge(*layers)["agent"])
    return cls(spec, config)


def seen(*mask):
    return {"observation": np.zeros(1, np.float32), "action_mask": np.int8(mask)}


def blank_steps(spec, *leading):
    obs, action, no = zeros(spec.observation_space), zeros(spec.action_space), np.array(False)
    return batched_zeros(Step(obs, action, np.float32(0), obs, no, no, no, {}), *leading)


def trapped(**settings):
    """Return a `value-plan` and a maker of its policy, whose networks give 0. Its model is exact.

    The choices pay 1, 0 and 5, and the last is legal only after the second.
    """
    settings |= {"state_parts": ["observation"], "warmup_steps": 0, "discount": 0.5}
    agent = made("value-plan", masked(spaces.Discrete(3), 3), settings | {"planner.horizon": 2})

    def step(params, features, action, bias):
        following = features.at[..., -1].set(0.1 + 0.8 * action[..., 1])
        return following, action @ jnp.array([1.0, 0, 5]), *[jnp.ones(action.shape[:-1])] * 2

    agent.model.step_with_spread = step
    return agent, lambda: jax.tree.map(jnp.zeros_like, agent.policy(agent.init(KEY)))


def test_value_plan_does_not_count_on_a_choice_that_it_predicts_to_be_illegal():
    """The plans (0, 2), (1, 2) and (0, 0) would score 3.5, 2.5 and 1.5."""
    (agent, policy), obs = trapped(), seen(1, 1, 0)

    def run():
        decision, tried = agent.search(policy(), (), obs, KEY)
        score = agent.foresee(policy(), (), obs, None, KEY)[1]
        rollout = agent.rollout(policy(), jnp.tile(agent.features(policy(), obs), (99, 1)), KEY, 2)
        return decision.action, tried, score(KEY, jnp.array([[0, 2], [1, 2]])), rollout.action

    action, tried, sums, imagined = jitted(run)
    assert action == 1 and set(tried[..., 0].flat) == {0, 1}
    np.testing.assert_allclose(sums, [2, 5])
    assert {*zip(*imagined.argmax(-1), strict=True)} == {(0, 0), (0, 1), (1, 0), (1, 1), (1, 2)}


def test_value_plans_targets_get_the_true_mask_or_the_predicted_one():
    agent, _ = trapped(n_step=1, curiosity=None)
    steps = blank_steps(agent.spec, 8, 1)
    obs, next_obs = (
        jax.tree.map(lambda x: np.tile(x, (8, 1, 1)), x) for x in (seen(1, 1, 0), seen(0, 1, 0))
    )

    def run():
        learner, _ = agent.record(agent.init(KEY), steps._replace(obs=obs, next_obs=next_obs))
        return agent.sample(learner, KEY, 40)[0]

    batch = jitted(run)
    assert (batch.obs.mask == [1, 1, 0]).all()
    rows = np.concatenate([batch.action.argmax(-1)[:, None], batch.next_obs.mask], -1)
    assert set(map(tuple, rows)) == {(0, 0, 1, 0), (0, 1, 1, 0), (1, 1, 1, 1)}


def test_a_draw_around_the_actors_action_becomes_one_around_the_planned_action():
    """The continuous entry moves by 0.25. The actor's mode and the plan's change places."""
    own, planned = np.array([0.25, 1, 0, 1, 0, 0]), np.array([0.5, 1, 0, 0, 0, 1])
    drawn = np.array([[0, 1, 0, 1, 0, 0], [0.5, 0, 1, 0, 1, 0], [-1, 0, 1, 0, 0, 1]])
    recentered = jax.vmap(Actions(MIXED).recentered, (0, None, None))
    expected = [[0.25, 1, 0, 0, 0, 1], [0.75, 0, 1, 0, 1, 0], [-0.75, 0, 1, 1, 0, 0]]
    np.testing.assert_array_equal(jitted(recentered, drawn, own, planned), expected)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("value-plan", {"noise": 1.0, "planner.horizon": 1}),
        ("planet", {"epsilon": 0.5, "random_share": 0.3, "random_hold": 0.5, "planner.horizon": 1}),
    ],
)
def test_the_warm_up_and_all_exploration_are_legal(preset, settings):
    agent = made(preset, masked(MIXED, 5), settings | {"planner.iterations": 1})

    def act(key, steps):
        policy, memory = agent.policy(agent.init(KEY)), ()
        policy = policy._replace(stats=policy.stats._replace(steps=steps))
        if preset == "planet":  # It would hold an action that is now illegal.
            illegal = jnp.array([0.0, 1, 0, 0, 1, 0])
            memory = agent.init_memory()._replace(action=illegal, was_random=jnp.array(True))
        return agent.act(policy, memory, seen(0, 1, 1, 0, 1), key, greedy=False).action

    action = jitted(jax.vmap(act), jax.random.split(KEY, 200), np.repeat([0, 9999], 100))
    assert (action["bit"] == 1).all() and np.abs(action["amount"]).max() <= 2
    assert set(action["mode"][:100]) == set(action["mode"][100:]) == {1, 3}


def test_planet_imagines_its_first_step_under_the_true_mask_and_the_rest_under_its_own():
    settings = {"state_parts": ["observation"], "heads.action_mask.hidden": [], "model.members": 2}
    agent = made("planet", masked(spaces.Discrete(3), 3), settings)

    def run():
        policy = agent.policy(agent.init(KEY))
        policy.params.terms["action_mask"] = jax.tree.map(
            lambda x: jnp.array([0.1, 0.9, 0.8]) if x.ndim == 1 else 0 * x,
            policy.params.terms["action_mask"],
        )
        start, plan = agent.init_memory().state, jnp.eye(3)[np.array([0, 0, 2])]
        return agent.imagine_plan(policy, start, seen(1, 0, 1), plan, KEY).actions

    np.testing.assert_array_equal(jitted(run).argmax(-1), [0, 1, 2])


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("value-plan", {"hindsight": 0.5, "curiosity": {"bonus": "e3b", "times": "error"}}),
        ("planet", {"objectives": {"inverse": {}, "cpc": {}, "latent_prior": {}}}),
    ],
)
def test_the_other_settings_and_a_dataset_work_with_a_masked_mixed_action(preset, settings):
    spec = masked(MIXED, 5, achieved_goal=box(1), desired_goal=box(1))
    agent, steps = made(preset, spec, settings), blank_steps(spec, 20, 1)

    def run():
        learner, _ = agent.record(agent.init(KEY), steps)
        data = learner.replay if preset == "planet" else agent.prepare_data(steps)
        learner, metrics = agent.update(learner, steps, KEY, data)
        policy, obs = agent.policy(learner), zeros(spec.observation_space)
        memory = agent.init_memory() if preset == "planet" else ()
        (action, *_), tried = agent.search(policy, memory, obs, KEY)
        plans = jax.tree.map(lambda x: x[0, :7], tried)
        return metrics, agent.foresee(policy, memory, obs, action, KEY)[1](KEY, plans)

    metrics, sums = jax.eval_shape(run)
    assert sums.shape == (7,) and {"sac/discrete_entropy", "model/action_mask"} & {*metrics}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"plan_objectives.command.scale": 1}, "needs a Box"),
        ({"heads.action_mask.scale": 0}, "heads.action_mask.scale must be above 0"),
    ],
)
def test_planet_refuses_what_cannot_work(settings, message):
    with pytest.raises(UsageError, match=message):
        made("planet", masked(MIXED, 5), settings)


def test_the_first_mean_of_a_mixed_search_holds_each_entrys_probabilities():
    planner = Planner(PlannerConfig(), {"low": [-1], "high": [1], "num_actions": (2, 3)})
    biased = jitted(planner.biased_mean, np.array([0.3, 0, np.log(3), 5, 5, 5]))
    np.testing.assert_allclose(biased, [0.3, 1 / 4, 3 / 4, 1 / 3, 1 / 3, 1 / 3], rtol=1e-6)
    around = jitted(planner.mean_of, np.array([[[0.2, 1, 0, 1, 0, 0]], [[0.4, 1, 0, 0, 1, 0]]]))
    np.testing.assert_allclose(around, [[0.3, 3 / 4, 1 / 4, 5 / 12, 5 / 12, 1 / 6]], rtol=1e-6)
    unused = {"constraint", "max_change", "support", "harmless_spread"}
    assert {*planner.unused(proposes=True)} == {f"planner.{x}" for x in unused}
