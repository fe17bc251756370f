"""Tiny tasks with known answers, and an agent from outside the library."""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier.agents import PlaNet
from jaxrl_hier.core import Decision, RunningStats, Schedule, Step
from jaxrl_hier.envs import JaxEnv, Outcome
from jaxrl_hier.replay import ReplayBuffer


def box(size, limit=np.inf, dtype=np.float32):
    return spaces.Box(-limit, limit, (size,), dtype)


def named(name):
    return f"{__file__}:{name}"


def rows_of(run):
    """The metrics of a run, without the clock."""
    rows = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [{name: x for name, x in row.items() if name != "seconds"} for row in rows]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Counter(JaxEnv):
    """Observes how many steps the episode has taken, and pays 1 for each."""

    observation_space, action_space = box(1), box(1, 1)

    def __init__(self, ends_at=10**9, blind=False):
        self.ends_at, self.gain = ends_at, float(not blind)

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, count, action, key):
        return count + 1, Outcome(self.gain * (count + 1), 1.0, count[0] + 1 >= self.ends_at)


class Fork(JaxEnv):
    """Pays 1 a step. If it shows 1, the episode ends at its time limit, and at 0 it is only cut."""

    observation_space, action_space = box(1), box(1, 1)

    def __init__(self, length=1):
        self.max_episode_steps = length

    def reset(self, key):
        ends = jax.random.bernoulli(key, shape=(1,)).astype(jnp.float32)
        return (ends, jnp.int32(0)), ends

    def step(self, state, action, key):
        ends, time = state
        is_last = time + 1 == self.max_episode_steps
        return (ends, time + 1), Outcome(ends, 1.0, is_last & (ends[0] == 1))


class HostCounter(gymnasium.Env):
    """`Counter` on the host, in float64, and handing out the same array every time."""

    observation_space, action_space = box(1, dtype=np.float64), box(1, 1)

    def __init__(self, ends_at=10**9, bad=None, bad_at=0):
        self.ends_at, self.bad, self.bad_at = ends_at, bad, bad_at
        self.count, self.total = np.zeros(1), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        self.total += 1
        bad = self.bad if self.total == self.bad_at else None
        obs = self.count * np.nan if bad == "observation" else self.count
        info = {"is_success": self.count[0] == 2}
        return obs, np.inf if bad == "reward" else 1, self.count[0] >= self.ends_at, False, info


class Dial(JaxEnv):
    """Pays -(action - best)², and observes noise."""

    observation_space, action_space = box(1), box(1, 1)
    max_episode_steps = 7

    def __init__(self, best=0.5):
        self.best = best

    def reset(self, key):
        return (), jax.random.normal(key, (1,))

    def step(self, state, action, key):
        return (), Outcome(jax.random.normal(key, (1,)), -((action[0] - self.best) ** 2))


class HostDial(gymnasium.Env):
    """`Dial` on the host, with an observation of mixed kinds."""

    observation_space = spaces.Dict(
        face=spaces.Discrete(3, start=5),
        rest=spaces.Tuple([box(2, dtype=np.float64), spaces.Box(0, 255, (2, 2), np.uint8)]),
    )
    action_space = box(1, 1)

    def __init__(self, best=0.5):
        self.best = best
        print("Environments print things.")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), -((action[0] - self.best) ** 2), False, False, {}

    def _observe(self):
        return {"face": 6, "rest": (self.np_random.normal(size=2), np.ones((2, 2), np.uint8))}


class Reach(JaxEnv):
    """A point on a plane whose axes differ a hundredfold in unit. It should stop at its target."""

    unit = np.array([1, 100], np.float32)
    observation_space = spaces.Dict(observation=box(2), achieved_goal=box(2), desired_goal=box(2))
    action_space = box(2, 3)
    max_episode_steps = 30

    def reset(self, key):
        state = jax.random.uniform(key, (2, 2), minval=-1, maxval=1)
        return state, self._observe(state)

    def step(self, state, action, key):
        state = state.at[0].set(jnp.clip(state[0] + action / 15, -1.5, 1.5))
        distance = jnp.linalg.norm(state[0] - state[1])
        return state, Outcome(self._observe(state), -distance, info={"success": distance < 0.3})

    def _observe(self, state):
        position, target = state * self.unit
        return {"observation": position, "achieved_goal": position, "desired_goal": target}


class Ledge(JaxEnv):
    """A point that is pushed away from 0, earns 1 a step, and ends the episode past ±1."""

    observation_space, action_space = box(1), box(1, 1)
    max_episode_steps = 50

    def reset(self, key):
        x = jax.random.uniform(key, (1,), minval=-0.3, maxval=0.3)
        return x, x

    def step(self, x, action, key):
        x = 1.15 * x + 0.2 * action
        return x, Outcome(x, 1.0, jnp.abs(x[0]) > 1)


class Climb(NamedTuple):
    action: jax.Array
    rewards: RunningStats
    replay: ReplayBuffer


class Climber:
    """Moves one action toward the better of its noisy tries. It inherits from nothing of ours."""

    @dataclasses.dataclass(frozen=True)
    class Config:
        rate: float = 0.5
        capacity: int = 64
        diverge_at: int = 10**9

    schedule = Schedule(rollout_steps=5, warmup_steps=20)

    def __init__(self, spec, config):
        self.config = config

    def init(self, key):
        replay = ReplayBuffer.init((jnp.zeros(1), jnp.zeros(())), capacity=self.config.capacity)
        return Climb(jnp.zeros(1), RunningStats.init(), replay)

    def policy(self, learner):
        return learner.action

    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(policy if greedy else policy + 0.3 * jax.random.normal(key, (1,)))

    def record(self, learner, steps):
        replay = learner.replay.add((steps.action.reshape(-1, 1), steps.reward.ravel()))
        return learner._replace(rewards=learner.rewards.update(steps.reward), replay=replay), {}

    def update(self, learner, steps, key):
        actions, rewards = learner.replay.sample(key, 16)
        gap = actions[rewards.argmax()] - learner.action
        loss = jnp.where(learner.rewards.count >= self.config.diverge_at, jnp.nan, gap[0] ** 2)
        return learner._replace(action=learner.action + self.config.rate * gap), {"my/loss": loss}


class Recorder:
    """Keeps every rollout, and counts in its memory the steps of the episode."""

    schedule = Schedule(rollout_steps=5)

    def __init__(self, spec):
        self.num_envs = spec.num_envs

    def init(self, key):
        x, no = jnp.zeros(1), jnp.array(False)
        step = Step(x, x, x[0], x, no, no, no, {"success": x[0]}, x[0])
        return ReplayBuffer.init(
            jax.tree.map(lambda x: jnp.stack([x] * self.num_envs), step), capacity=20
        )

    def policy(self, learner):
        return ()

    def init_memory(self):
        return jnp.zeros(())

    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jax.random.uniform(key, (1,)), memory + 1, extras=memory)

    def record(self, learner, steps):
        return learner.add(steps), {}

    def update(self, learner, steps, key):
        return learner, {}


class Twitcher(Recorder):
    """Moves an ant at random, and calls two of its joints a goal space."""

    def init(self, key):
        return ()

    def act(self, policy, memory, obs, key, *, greedy):
        extras = {"position": obs["observation"][7:9]}
        return Decision(30 * jax.random.normal(key, (8,)), memory, extras)

    def record(self, learner, steps):
        return learner, {}


def episode_length(episode):
    return len(episode.reward)


class Steering(Ledge):
    """`Ledge` with three discrete pushes, numbered from -1."""

    action_space = spaces.Discrete(3, start=-1)


class Lamp(gymnasium.Env):
    """Draws a frame whose brightness counts the steps, and counts its drawings."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = box(1), box(1, 1)

    def __init__(self, render_mode=None):
        self.render_mode, self.count, self.drawn = render_mode, 0, 0

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1), {}

    def step(self, action):
        self.count += 1
        return np.zeros(1), action[0], False, self.count == 7, {}

    def render(self):
        self.drawn += 1
        frame = np.zeros((100, 150, 3), np.uint8)
        frame[:50, :, 0] = self.count
        return frame


@dataclasses.dataclass(frozen=True, slots=True)
class Anchor:
    """A world-model objective with a parameter, which it pulls to a setting."""

    at: float = 1.0

    def init(self, key, filtered):
        return jnp.zeros(filtered.embeddings.shape[-1])

    def loss(self, params, filtered, key):
        return ((params - self.at) ** 2).mean(), {"place": params.mean()}


@dataclasses.dataclass(frozen=True)
class Rescaled(Anchor):
    scale: float = 1.0


class Terse:
    def loss(self, params, filtered, key):
        return 0.0


class Camera(Lamp):
    """Observes its frame, beside a number."""

    observation_space = spaces.Dict(eye=spaces.Box(0, 255, (100, 150, 3), np.uint8), joint=box(1))

    def reset(self, *, seed=None, options=None):
        return {"eye": self.render() + 9, "joint": super().reset()[0] + 2}, {}


def doubled(batch):
    return 2 * batch.obs


class Unpictured(PlaNet):
    """Spares a test the time of drawing."""

    pictures = None
