"""A score covers the whole task, and says so if it was cut or sampled."""

import functools
import json

import gymnasium
import jax
import numpy as np
import pytest
from harness import build, collect
from probes import Climber, Counter, Dial, HostCounter, rows_of

import jaxrl_hier
from jaxrl_hier.run._cli import main

pytestmark = pytest.mark.usefixtures("quick_runs")


def score(env, episodes=2, **settings):
    with jaxrl_hier.Training(Climber, env=env, settings=settings) as training:
        return training.evaluate(episodes=episodes)


def tasks(num_envs):
    """Task i ends after i + 1 steps, which pay 1 each."""
    makers = [functools.partial(HostCounter, ends_at=i + 1) for i in range(num_envs)]
    return gymnasium.vector.SyncVectorEnv(makers)


@pytest.mark.parametrize(("asked", "played"), [(1, 12), (10, 12), (13, 24)])
def test_every_copy_of_a_ready_made_vector_counts_equally(asked, played):
    result = score(tasks, asked, **{"env.num_envs": 12})
    assert (result["episodes"], result["return_mean"]) == (played, 6.5)
    assert result["success"] == pytest.approx(1 / 12)


def test_a_long_episode_is_played_out():
    result = score(Counter, **{"env.kwargs.ends_at": 20_000})
    assert result["return_mean"] == 20_000 and "cut_episodes" not in result


@pytest.mark.parametrize("env", [Counter, HostCounter])
def test_an_episode_that_is_cut_is_reported_as_cut(env):
    with pytest.warns(UserWarning, match="cut after 70 steps"):
        result = score(env, 12, **{"eval.max_steps": 70})
    assert (result["return_mean"], result["cut_episodes"]) == (70, 12)


@pytest.mark.parametrize("end", [{"env.kwargs.ends_at": 70}, {"env.time_limit": 90}])
def test_an_episode_that_the_task_ends_is_not_cut(end):
    result = score(HostCounter, **{"eval.max_steps": 70} | end)
    assert result["return_mean"] == max(end.values()) and "cut_episodes" not in result


def test_a_sampled_score_says_so_and_the_command_can_make_it_greedy(tmp_path, capsys):
    settings = {"eval.sample": True, "eval.episodes": 3}
    run = jaxrl_hier.train(Climber, tmp_path, env=Dial, steps=5, settings=settings, progress=False)
    assert rows_of(run)[-1]["eval/sampled"] == 1
    sampled = jaxrl_hier.evaluate(run)
    assert sampled["sampled"] is True and sampled["return_std"] > 0.01
    main(["eval", str(run), "--json", "--eval.sample", "false"])
    greedy = json.loads(capsys.readouterr().out)
    assert "sampled" not in greedy and greedy["return_std"] < 1e-6


def test_the_greedy_policy_of_ppo_explore_is_deterministic():
    config, loop = build("ppo-explore", "FrozenLake-v1", {"agent.hidden": [4]})
    agent, keys = loop.agent, jax.random.split(jax.random.key(0), 30)
    policy = agent.policy(jax.jit(agent.init)(keys[0]))
    actions = jax.jit(jax.vmap(lambda key: agent.act(policy, (), 0, key, greedy=True).action))(keys)
    assert config.eval.sample and len(set(actions.tolist())) == 1


class Searching(Climber):
    """Draws even when it is greedy, as a planner's search does."""

    def act(self, policy, memory, obs, key, *, greedy):
        return super().act(policy, memory, obs, key, greedy=False)


@pytest.mark.parametrize("greedy", [True, False])
def test_a_greedy_search_repeats_its_actions_in_the_same_episode(greedy):
    policy = jaxrl_hier.Training(Searching, env=Dial).policy(greedy=greedy)
    first = policy([0.0])
    policy.reset()
    assert (policy([0.0]) == first).all() == greedy


def test_the_bonus_of_a_replay_agent_fades_to_the_task_s_own_reward():
    agent = {"hidden": [4], "capacity": 100, "update_every": 10, "normalize_rewards": False}
    agent |= {"curiosity": {"size": 4, "hidden_size": 4}, "curiosity_steps": 20}
    _, loop = build("td3", HostCounter, {"agent": agent})  # On the host, no update is compiled.
    learner = collect(loop, 1)

    @jax.jit
    def bonus(steps):
        later = learner._replace(stats=learner.stats._replace(steps=steps))
        return loop.agent.sample(later, jax.random.key(0), 8)[0].reward - 1

    whole = bonus(0)
    assert (whole > 0).all() and (bonus(20) == whole).all() and (bonus(40) == 0).all()
    np.testing.assert_allclose(bonus(30), whole / 2, rtol=1e-4)
