import functools
import threading

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build, collect, state_shapes
from probes import Counter, Dial, HostCounter, Recorder, named

from jaxrl_hier.core import Decision, Schedule
from jaxrl_hier.core._trees import index
from jaxrl_hier.run._engine.evaluator import Evaluator
from jaxrl_hier.run._engine.loop import Loop


@pytest.mark.parametrize("env", [Counter, HostCounter])
@pytest.mark.parametrize("ending", ["time_limit", "kwargs.ends_at"])
def test_every_step_is_real_and_the_two_endings_stay_apart(env, ending):
    _, loop = build(named("Recorder"), env, {"env.num_envs": 3, f"env.{ending}": 4})
    steps = index(collect(loop, 3).items, slice(15))
    count = np.tile(np.arange(15)[:, None] % 4, 3)
    np.testing.assert_array_equal(steps.obs[..., 0], count)
    np.testing.assert_array_equal(steps.next_obs[..., 0], count + 1)
    np.testing.assert_array_equal(steps.first, count == 0)
    np.testing.assert_array_equal(steps.extras, count)  # the memory starts anew with the episode
    np.testing.assert_array_equal(steps.truncated, (count == 3) & (ending == "time_limit"))
    np.testing.assert_array_equal(steps.terminated, (count == 3) & (ending != "time_limit"))
    assert len(np.unique(steps.action)) == 45


@pytest.mark.parametrize("env", [Counter, HostCounter])
def test_held_noise_repeats_each_environment_s_draw_within_a_rollout(env):
    batch = build(named("Recorder"), env, {"env.num_envs": 3, "env.time_limit": 9})[1]._envs
    agent = Recorder(batch.spec)
    agent.schedule = Schedule(rollout_steps=5, noise_hold=3)
    actions = collect(Loop(agent, batch), 2).items.action[:10, :, 0]
    np.testing.assert_array_equal(actions, actions[np.array([0, 0, 0, 3, 3, 5, 5, 5, 8, 8])])
    assert len(np.unique(actions)) == 4 * 3


def test_seeds_under_vmap_equal_seeds_one_by_one():
    _, loop = build(named("Climber"), Dial)

    def run(state):
        return loop.advance(state, 6, update=True).train.learner

    keys = jax.random.split(jax.random.PRNGKey(0), 2)
    together = jax.jit(jax.vmap(run))(jax.tree.map(lambda *x: np.stack(x), *map(loop.init, keys)))
    for i, key in enumerate(keys):
        chex.assert_trees_all_close(index(together, i), run(loop.init(key)), atol=1e-5)
    assert together.action[0] != together.action[1]


def test_one_program_serves_the_warm_up_and_the_updates():
    _, loop = build(named("Climber"), Dial)
    state = state_shapes(loop)
    traces = [loop._advance_compiled.trace(state, 1, loop.data, update=x) for x in (False, True)]
    assert traces[0].jaxpr is traces[1].jaxpr


@functools.cache
def with_large_buffers(preset):
    sizes = {"capacity": 10_000_000, "hidden": [4]}
    agent = {"low": sizes, "high": sizes} if preset == "hiro" else sizes
    return build(preset, "jaxrl_hier/PointMaze-v0", {"agent": agent})[1]


@pytest.mark.parametrize("preset", ["uvf", "hiro"])
def test_agents_keep_their_state_s_types_under_vmap(preset):
    loop = with_large_buffers(preset)
    state = jax.tree.map(lambda x: x.update(shape=(3, *x.shape)), state_shapes(loop))
    after = jax.eval_shape(jax.vmap(lambda s: loop.advance(s, 2, update=True)), state)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after)


def test_a_cycle_of_hiro_does_not_copy_its_buffers():
    loop = with_large_buffers("hiro")
    state = state_shapes(loop)
    compiled = loop._advance_compiled.lower(state, 2, loop.data, update=True).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 5e6  # Each array has 10 MB or more.


@pytest.mark.parametrize(("ends_at", "success"), [(2, 1), (3, 0), (120, 0)])
def test_evaluation_judges_the_last_step_of_whole_episodes(ends_at, success):
    settings = {"env.kwargs.ends_at": ends_at, "eval.metrics.length": named("episode_length")}
    config, loop = build(named("Recorder"), HostCounter, settings)
    evaluator, key = Evaluator(config, loop.agent, 13), jax.random.PRNGKey(0)
    assert len(list(evaluator.run_episodes((), key, {}))) == 13
    expected = {"return_mean": ends_at, "return_std": 0, "success": success, "length": ends_at}
    assert evaluator((), key, 0) == expected


class Versioned(Recorder):
    """Acts with the number of its updates, and notes how many steps each update could see."""

    def __init__(self, spec, overlap):
        super().__init__(spec)
        self.schedule = Schedule(rollout_steps=2, overlap=overlap)

    def init(self, key):
        return super().init(key), jnp.zeros((), int), jnp.zeros(4, int)

    def policy(self, learner):
        return learner[1]

    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jnp.full(1, policy / 10), memory, memory)

    def record(self, learner, steps):
        return (learner[0].add(steps), *learner[1:]), {}

    def update(self, learner, steps, key):
        replay, updates, visible = learner
        return (replay, updates + 1, visible.at[updates].set(replay.size)), {"my/loss": 1.0}


@pytest.mark.parametrize(
    ("env", "overlap", "versions", "visible"),
    [
        (HostCounter, False, [0, 1, 2, 3], [2, 4, 6, 8]),
        (HostCounter, True, [0, 0, 1, 2], [2, 4, 6, 0]),
        (Counter, True, [0, 1, 2, 3], [2, 4, 6, 8]),
    ],
)
def test_overlap_gives_the_same_updates_and_a_policy_one_burst_older(
    env, overlap, versions, visible
):
    batch = build(named("Recorder"), env, {"env.time_limit": 9})[1]._envs
    loop = Loop(Versioned(batch.spec, overlap), batch)
    state = loop.advance(loop.init(jax.random.PRNGKey(0)), loop.warmup_cycles, update=False)
    train = loop.advance(state, 4 - loop.warmup_cycles, update=True).train
    replay, _, seen = train.learner
    np.testing.assert_allclose(10 * replay.items.action[:8, 0, 0], np.repeat(versions, 2), 1e-6)
    np.testing.assert_array_equal(seen, visible)
    np.testing.assert_array_equal(train.metrics.totals["my/loss"], [np.count_nonzero(visible)] * 2)


@pytest.mark.parametrize("overlap", [False, True])
def test_an_update_that_was_compiled_ahead_is_not_compiled_again(overlap):
    batch = build(named("Recorder"), HostCounter, {"env.time_limit": 9})[1]._envs
    loop, threads = Loop(Versioned(batch.spec, overlap), batch), []

    def listen(event, _, fun_name="", **others):
        if event.endswith("backend_compile_duration") and "_update" in fun_name:
            threads.append(threading.current_thread())

    state = loop.advance(loop.init(jax.random.PRNGKey(0)), 1, update=False)
    jax.monitoring.register_event_duration_secs_listener(listen)
    loop.compile_ahead()
    updates = loop.advance(state, 2, update=True).train.learner[1]
    jax.monitoring.unregister_event_duration_listener(listen)
    assert updates == 2 and len(threads) == 1 and threads[0] is not threading.main_thread()
