"""Workers, ready-made vector environments, and resets that are skipped."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from probes import Counter, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError, WorkerError
from jaxrl_hier.core import resolve
from jaxrl_hier.envs._vector import JaxVectorEnv
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.build import make_vector_env

KEY = jax.random.PRNGKey(0)
FRAGILE = f"{Path(__file__).with_name('fragile.py')}:Fragile"


def played(count=3, steps=12, **settings):
    """Return each step's observation and outcome, under fixed random actions."""
    envs, history = make_vector_env(EnvConfig(**settings), count), []
    try:
        state, obs = envs.reset(KEY, {})
        for action in np.random.default_rng(0).uniform(-1, 1, (steps, count, 2)):
            action = (
                np.float32(action) if envs.spec.action_space.shape else np.int32(action[:, 0] > 0)
            )
            state, outcome = envs.step(state, action, KEY)
            history.append((obs, outcome))
            state, obs = envs.restart(
                state, outcome.obs, outcome.terminated | outcome.truncated, KEY
            )
    finally:
        envs.close()
    return history


def test_workers_give_the_same_steps_and_leave_no_process():
    settings = {"id": FRAGILE, "signals": ("load",), "action_repeat": 2, "time_limit": 5}
    alone, shared = played(**settings), played(**settings, workers=2)
    chex.assert_trees_all_equal(alone, shared, strict=True)
    assert sum(outcome.terminated.sum() for _, outcome in alone) > 5
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fail", "kind", "cause"),
    [
        ("die", WorkerError, "died with exit status 9"),
        pytest.param("raise", WorkerError, "KeyError: 'the gripper'", marks=pytest.mark.slow),
        pytest.param("misreport", UsageError, "A reward must be", marks=pytest.mark.slow),
    ],
)
def test_a_worker_s_failure_is_named(fail, kind, cause):
    with pytest.raises(kind, match=cause):
        played(id=FRAGILE, kwargs={"fail": fail}, workers=1)
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_hung_worker_ends_the_run_with_a_checkpoint(tmp_path, capsys):
    words = (
        f"train ppo --out {tmp_path} --env.kwargs.fail hang --env.kwargs.steps 9 --env.num_envs 2"
    )
    words += " --agent.rollout_steps 4 --env.workers 1 --env.worker_timeout 5 --eval.episodes 0"
    assert main([*words.split(), "--env", FRAGILE]) == 1
    assert "has not answered for 5 seconds" in capsys.readouterr().err
    assert jaxrl_hier.load_run(tmp_path).step == 16 and not multiprocessing.active_children()


@pytest.mark.slow
def test_workers_change_no_run_and_may_change_at_a_resume(tmp_path, no_pictures):
    settings = {"env.num_envs": 3, "agent.rollout_steps": 4, "eval.episodes": 0, "log_every": 12}
    for name, workers in (("here", (0, 0)), ("there", (2, 1))):
        for steps, count in zip((24, 36), workers, strict=True):
            own = settings | {"env.workers": count}
            jaxrl_hier.train("ppo", tmp_path / name, env=FRAGILE, steps=steps, settings=own)
    here, there = ([row | {"seconds": 0} for row in rows_of(run)] for run in tmp_path.iterdir())
    assert here == there and len(here) == 3


@pytest.mark.slow
def test_a_script_that_never_closes_its_workers_still_exits():
    settings = {"env": FRAGILE, "env.workers": 1}
    code = f"import jaxrl_hier; training = jaxrl_hier.Training('ppo', settings={settings})"
    assert subprocess.run([sys.executable, "-c", code], timeout=300).returncode == 0


def fragile_vector(num_envs, mode):
    return SyncVectorEnv([resolve(FRAGILE)] * num_envs, autoreset_mode=AutoresetMode[mode])


def two_poles():
    return gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_ready_made_vector_gives_only_real_steps(mode):
    history = played(id=f"{__file__}:fragile_vector", kwargs={"mode": mode}, time_limit=4)
    actions = np.random.default_rng(0).uniform(-1, 1, (12, 3, 2))
    lengths = np.zeros(3)
    for (obs, outcome), action in zip(history, actions, strict=True):
        np.testing.assert_allclose(outcome.obs["place"], obs["place"] + action, atol=1e-5)
        np.testing.assert_array_equal(outcome.info["success"], outcome.obs["place"][:, 0] > 0)
        np.testing.assert_array_equal(outcome.truncated, lengths == 3)
        lengths = np.where(outcome.terminated | outcome.truncated, 0, lengths + 1)
    assert all(sum(x[i].sum() for _, x in history) > 0 for i in (2, 3))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"count": 2, "steps": 60}, "ignores the option reset_mask"),
        ({"count": 3}, "has 2 copies"),
        ({"count": 2, "action_repeat": 2}, "Set env.action_repeat to 1"),
    ],
)
def test_a_vector_that_cannot_serve_is_refused(settings, cause):
    with pytest.raises(UsageError, match=cause):
        played(id=f"{__file__}:two_poles", **settings)


def test_ale_py_s_vector_is_accepted():
    pytest.importorskip("ale_py.vector_env")
    settings = {"id": "ale_py.vector_env:AtariVectorEnv", "kwargs": {"game": "breakout"}}
    history = played(count=2, steps=3, time_limit=2, **settings)
    assert history[1][1].truncated.all() and history[2][0].shape == (2, 4, 84, 84)


def test_no_copy_is_reset_until_one_is_done():
    resets = []

    class Noted(Counter):
        def reset(self, key):
            jax.debug.callback(lambda: resets.append(1))
            return super().reset(key)

    envs = JaxVectorEnv(Noted(), 2, None)
    state, obs = envs.reset(KEY, {})
    for done, is_reset in (([False, False], False), ([False, True], True)):
        resets.clear()
        jax.block_until_ready(jax.jit(envs.restart)(state, obs, jnp.array(done), KEY))
        jax.effects_barrier()
        assert bool(resets) == is_reset
