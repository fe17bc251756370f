"""PlaNet's actor and critics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import build, trained
from probes import Counter, Dial, Ledge, box
from tiny import KEY, collected, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.core import index
from jaxrl_hier.envs import JaxEnv, Outcome

QUICK = {
    "agent.model": {"stochastic": 4, "belief": 16, "hidden": [24], "embedding": 12},
    "agent.prior": {"hidden": [16], "critic_width": 32, "batch_size": 32, "actor_lr": 3e-3},
    "agent": {"chunk_length": 8, "capacity": 4000, "lr": 3e-3, "batch_size": 16},
    "agent.warmup_steps": 200,
    "agent.updates_per_step": 0.5,
    "agent.prior.updates_per_step": 2,
    "env.action_repeat": 1,
}


class Cue(JaxEnv):
    """Shows one of three cues, and pays for naming it five steps later. The fourth is illegal."""

    observation_space = spaces.Dict(observation=box(2), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def seen(self, cue, time):
        shown = jnp.array([(cue - 1.0) * (time == 0), time])
        return {"observation": shown, "action_mask": jnp.int8([1, 1, 1, 0])}

    def reset(self, key):
        state = jax.random.randint(key, (), 0, 3), jnp.int32(0)
        return state, self.seen(*state)

    def step(self, state, action, key):
        cue, time = state
        reward = (time == 4) * (action == cue) - 100.0 * (action == 3)
        return (cue, time + 1), Outcome(self.seen(cue, time + 1), reward, time == 4)


@pytest.mark.thorough
def test_the_networks_read_the_same_in_acting_as_in_training():
    """Episodes of four steps fit in a chunk, so that each is filtered from its start."""
    loop = tiny("planet", Counter, {"prior.burn_in": 0}, time_limit=4, action_repeat=1)
    agent, (learner, _) = loop.agent, collected(loop, 1)

    def both(learner):
        def sample(key, count):
            return agent.sample(learner, key, count)

        steps, usable = agent.prior.transitions(learner, sample, KEY)
        steps = index(steps, slice(0, 4 * agent.config.batch_size, agent.config.batch_size))
        policy, memory, seen = agent.policy(learner), agent.init_memory(), []
        for time in range(4):
            obs = jnp.full(1, time, jnp.float32)
            state = agent.posterior(policy, memory, obs, KEY)
            seen.append(agent.prior.seen(policy, state, obs).state[0])
            memory = memory._replace(state=state, action=steps.action[time])
        return jnp.stack(seen), steps, usable

    acting, steps, usable = jitted(both, learner)
    np.testing.assert_allclose(acting, steps.obs.state, atol=1e-5)
    assert usable.sum() == 4 * agent.config.batch_size and steps.continues.all()


@pytest.mark.slow
def test_the_actor_proposes_the_best_action_and_the_critics_know_its_value():
    """The best action loses nothing."""
    settings = {"agent.prior.discount": 0.5, "agent.planner": {"candidates": 8, "elites": 2}}
    agent, learner, _ = trained("planet", Dial, 1500, QUICK | settings)
    policy, memory, obs = agent.policy(learner), agent.init_memory(), np.zeros(1)
    _, candidates = jax.jit(agent.search)(policy, memory, obs, KEY)
    assert candidates[0, 8:].mean() == pytest.approx(0.5, abs=0.15)
    start = agent.posterior(policy, memory, obs, KEY)
    imagined = agent.imagine_plan(policy, start, obs, jnp.zeros((3, 1)), KEY)
    assert imagined.terminal_value[0] == pytest.approx(0, abs=0.1)


@pytest.mark.slow
def test_a_reward_of_one_for_ever_is_discounted_once_and_outlasts_the_time_limit():
    settings = {"agent.prior.discount": 0.8, "agent.prior.temperature": 1e-6}
    settings |= {"env.time_limit": 5, "env.kwargs.blind": True}
    agent, learner, _ = trained("planet", Counter, 1500, QUICK | settings)
    policy, obs = agent.policy(learner), np.zeros(1)
    start = agent.posterior(policy, agent.init_memory(), obs, KEY)
    imagined = agent.imagine_plan(policy, start, obs, jnp.zeros((3, 1)), KEY)
    assert imagined.terminal_value[0] == pytest.approx(5, abs=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("iterations", [0, 2])
def test_it_recalls_a_cue_with_the_search_and_without(iterations):
    settings = QUICK | {"agent.planner.iterations": iterations}
    assert trained("planet", Cue, 2000, settings)[2]["return_mean"] == 1


@pytest.mark.slow
def test_it_learns_to_survive_where_every_step_pays_the_same():
    assert trained("planet", Ledge, 2000, QUICK)[2]["return_mean"] > 48


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"prior.burn_in": 15}, "burn_in leaves no transition"),
        ({"prior.discount": 1}, "A prior needs a discount below 1"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(UsageError, match=cause):
        build("planet", Dial, {"agent": settings})
