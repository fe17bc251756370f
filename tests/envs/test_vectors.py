"""Workers, ready-made vector environments, and resets that are skipped."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers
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


SCRIPT = """
import os, subprocess, sys, time
import gymnasium, jax, numpy as np

case = sys.argv[1]
PLATFORMS = jax.config.jax_platforms
if __name__ == "__mp_main__" and case in ("hangs", "orphaned"):
    simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    print(os.getpid(), simulator.pid, flush=True)
    sum(range(10**15))  # This never lets go of the GIL.

import jaxrl_hier
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.build import make_vector_env

def main():
    class Local(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, (200, 200, 3), np.uint8)
        action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, shade):
            self.shade = shade

        def reset(self, *, seed=None, options=None):
            assert sys.modules["__mp_main__"].PLATFORMS == "cpu"
            return np.full((200, 200, 3), self.shade, np.uint8), {}

    gymnasium.register("Local-v0", Local, kwargs={"shade": 7})
    config = EnvConfig(id="Local-v0", workers=1, worker_timeout=2 if case == "hangs" else 300)
    try:
        envs = make_vector_env(config, 1)
    except (jaxrl_hier.WorkerError, jaxrl_hier.UsageError) as error:
        return print(error)
    print(envs.reset(np.zeros(2, np.uint32), {})[1].mean())
    envs.close()

if __name__ == "__main__" or case == "unguarded":
    main()
"""


def script(folder, case):
    (folder / "script.py").write_text(SCRIPT)
    variables = {name: x for name, x in os.environ.items() if name != "JAX_PLATFORMS"}
    command = [sys.executable, folder / "script.py", case]
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)


@pytest.mark.thorough
def test_a_worker_has_the_ids_of_main_and_imports_the_script_on_the_cpu(tmp_path):
    assert script(tmp_path, "plain").communicate(timeout=300)[0] == "7.0\n"


@pytest.mark.slow
def test_a_script_that_would_start_workers_in_its_workers_is_told_so(tmp_path):
    assert "Put that call under" in script(tmp_path, "unguarded").communicate(timeout=300)[0]


@pytest.mark.thorough
@pytest.mark.parametrize("case", ["hangs", pytest.param("orphaned", marks=pytest.mark.slow)])
def test_a_worker_that_hangs_in_an_import_ends_with_its_own_children(case, tmp_path):
    parent = script(tmp_path, case)
    family = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
    if case == "orphaned":
        parent.kill()
    try:  # The output ends only when all that share it have ended.
        output = parent.communicate(timeout=60)[0]
    except subprocess.TimeoutExpired:
        for process in (parent, *family):
            process.kill()
        raise
    assert len(family) == 2
    assert ("for 2 seconds while importing your code" in output) == (case == "hangs")


def fragile_vector(num_envs, mode, kind="sync", fail=None):
    makers, mode = [lambda: resolve(FRAGILE)(fail)] * num_envs, AutoresetMode[mode]
    if kind in ("shared", "pipes"):
        return AsyncVectorEnv(makers, kind == "shared", context="fork", autoreset_mode=mode)
    vector = SyncVectorEnv(makers, copy=kind != "uncopied", autoreset_mode=mode)
    return vector_wrappers.DictInfoToList(vector) if kind == "listed" else vector


def two_poles():
    return gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("kind", ["sync", "uncopied", "listed", "shared", "pipes"])
@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_ready_made_vector_gives_only_real_steps(mode, kind):
    settings = {"id": f"{__file__}:fragile_vector", "kwargs": {"mode": mode, "kind": kind}}
    if (mode, kind) == ("NEXT_STEP", "pipes"):
        with pytest.raises(UsageError, match=r"shared_memory=False.* false step"):
            played(**settings)
        return
    history = played(**settings, time_limit=4)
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
        ({"count": 3}, "has 2 environments"),
        ({"count": 2, "action_repeat": 2}, "Set env.action_repeat to 1"),
    ],
)
def test_a_vector_that_cannot_serve_is_refused(settings, cause):
    with pytest.raises(UsageError, match=cause):
        played(id=f"{__file__}:two_poles", **settings)


class Mislabelled(gymnasium.vector.VectorEnv):
    """Resets in one mode, and declares the other."""

    def __init__(self, num_envs, mode):
        inner = fragile_vector(num_envs, mode)
        self.reset, self.step, self.num_envs = inner.reset, inner.step, num_envs
        for name in ("observation_space", "single_observation_space", "single_action_space"):
            setattr(self, name, getattr(inner, name))
        self.metadata = {"autoreset_mode": "NextStep" if mode == "SAME_STEP" else "SameStep"}


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP"])
def test_a_vector_that_resets_otherwise_than_it_says_is_refused(mode):
    with pytest.raises(UsageError, match="does not reset as its metadata"):
        played(id=f"{__file__}:Mislabelled", kwargs={"mode": mode})


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize(("fail", "cause"), [("die", "died"), ("hang", "answered for 1 seconds")])
def test_the_failed_worker_of_a_ready_made_vector_is_named(fail, cause):
    kwargs = {"mode": "DISABLED", "kind": "shared", "fail": fail}
    with pytest.raises(WorkerError, match=cause):
        played(id=f"{__file__}:fragile_vector", kwargs=kwargs, worker_timeout=1)
    assert not multiprocessing.active_children()


def registered(num_envs, name, how):
    context = {"context": "fork"} if how == "async" else None
    return gymnasium.make_vec(name, num_envs, how, context, max_episode_steps=2)


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("how", ["sync", "async", "vector_entry_point"])
@pytest.mark.parametrize(("limit", "length"), [(None, 2), (1, 1), (3, 3)])
def test_a_time_limit_replaces_those_inside_a_vector(how, limit, length):
    kwargs = {"name": "CartPole-v1", "how": how}
    history = played(2, 6, id=f"{__file__}:registered", kwargs=kwargs, time_limit=limit)
    assert [x.truncated[1] for _, x in history] == [t % length == 0 for t in range(1, 7)]
    assert all((x.reward == 1).all() for _, x in history)


def test_gymnasium_s_functional_vector_is_refused():
    kwargs = {"name": "phys2d/Pendulum-v0", "how": "vector_entry_point"}
    with pytest.raises(UsageError, match="adds a false step"):
        played(id=f"{__file__}:registered", kwargs=kwargs)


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
