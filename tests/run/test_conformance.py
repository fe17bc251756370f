"""Every preset's agent keeps the protocol, and the check notices an agent that does not."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Reach

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.core import Agent, Decision, Schedule
from jaxrl_hier.run._config.presets import PRESETS

LEVEL = {"hidden": [4], "batch_size": 4, "capacity": 40, "updates_per_step": 0.2}
PACE = {"warmup_steps": 20, "update_every": 10}
PLANNER = {"planner": {"horizon": 2, "candidates": 8, "elites": 4, "iterations": 1}}
TWO_LEVELS = PACE | {"low": LEVEL, "high": LEVEL}
PLANET = {"capacity": 60, "batch_size": 2, "chunk_length": 9, "updates_per_step": 0.1}
SMALL = {
    "TD3": LEVEL | PACE,
    "SAC": LEVEL | PACE | {"critic_hidden": [4]},
    "ValuePlan": LEVEL | PACE | PLANNER | {"critic_hidden": [4], "model.hidden": [4]},
    "UVF": LEVEL | PACE,
    "HIRO": TWO_LEVELS,
    "HIROPlan": TWO_LEVELS | PLANNER,
    "HIROExplore": PACE | {"low": LEVEL, "high.capacity": 40, "practice_steps": 0, "nodes": 16},
    "PlaNet": PLANET | PACE | PLANNER,
    "PPO": {"rollout_steps": 4, "warmup_steps": 8, "epochs": 1},
    "SimulatorPlanner": PLANNER,
}
QUICK = ("sac-her", "ppo", "cem-simulator")


@pytest.mark.parametrize(
    "preset", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in PRESETS]
)
@pytest.mark.thorough
def test_a_preset_s_agent_conforms(preset):
    agent = SMALL[PRESETS[preset].settings["agent.id"].partition(":")[2]]
    settings = {"agent": agent, "env.num_envs": 2}
    if preset.startswith("hiro-repr"):
        settings["agent.representation.batch_size"] = 4
    if preset == "planet-paper":  # Its own task needs OpenGL.
        settings["env.id"] = "jaxrl_hier/PixelPendulum-v0"
    if preset == "sac-grid":  # Its own task needs gymnax, and it has no actor.
        settings["env.id"] = "CartPole-v1"
        settings["agent"] = {name: x for name, x in agent.items() if name != "hidden"}
    assert jaxrl_hier.check_agent(preset, settings=settings) is None


class Sound(Agent):
    schedule = Schedule(rollout_steps=2, warmup_steps=2)

    def __init__(self, spec):
        self.increment = 1.0

    def init(self, key):
        return {"weight": jax.random.normal(key, ())}

    def policy(self, learner):
        return learner

    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jnp.zeros(2))

    def record(self, learner, steps):
        return learner, {}

    def update(self, learner, steps, key):
        return {"weight": learner["weight"] + self.increment}, {"loss": jnp.zeros(())}


class Widens(Sound):
    def record(self, learner, steps):
        return {"weight": learner["weight"] + steps.reward}, {}


class Retraces(Sound):
    def update(self, learner, steps, key):
        return {"weight": jnp.asarray(1.0)}, {}


class Remembers(Sound):
    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jnp.zeros(2), obs)


class LogsArrays(Sound):
    def update(self, learner, steps, key):
        return learner, {"my/reward": steps.reward}


class Overreaches(Sound):
    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jnp.full(2, 4.0 * greedy))


class DrawsOutside(Sound):
    def __init__(self, spec):
        self.increment = np.random.default_rng().normal()


@jax.custom_batching.custom_vmap
def pooled(x):
    return x


pooled.def_vmap(lambda size, _, x: (jnp.full(size, x.mean()), True))


class Leaks(Sound):
    def update(self, learner, steps, key):
        return {"weight": pooled(learner["weight"])}, {}


def test_a_user_s_agent_conforms_on_either_kind_of_environment():
    assert jaxrl_hier.check_agent(Sound, env=Reach) is None
    assert jaxrl_hier.check_agent(Sound, env=on_the_host) is None


def on_the_host():
    return gymnasium.wrappers.OrderEnforcing(gymnasium.make("Reacher-v5"))


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (Widens, r"record changes the learner\['weight'\] from float32\[\] to float32\[2, 1\]"),
        (Retraces, "update changes the learner.* to weak float32"),
        (Remembers, "act changes the memory's structure"),
        (LogsArrays, "update logs my/reward of shape"),
        (Overreaches, r"greedy action \[4. 4.\] is not in Box"),
        (DrawsOutside, "After a resume, the learner's weight differs"),
        (Leaks, "Under vmap, the learner's weight depends"),
    ],
)
def test_a_breach_is_named(agent, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.check_agent(agent, env=Reach)
