"""CEM in the true simulator: what planning can reach when the model is perfect."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.checks import Unused
from jaxrl_hier.agents._parts.planner import PlanMemory, Planner, PlannerConfig
from jaxrl_hier.core import Agent, Decision, EnvSpec, Metrics, PyTree, Schedule, Step, zeros
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.planning import ScoreFn
from jaxrl_hier.planning._scoring import judge_plans


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulatorPlannerConfig:
    """Settings of the true-simulator planner."""

    planner: PlannerConfig = PlannerConfig(
        horizon=12,
        candidates=200,
        iterations=8,
        discount=1.0,
        initial_std=1.0,
        warm_start=False,
        kept_elites=0,
        noise_color=0.0,
    )
    """CEM searches over sequences of actions."""


class SimulatorPlanner(Agent):
    """CEM that rolls out each candidate in the true simulator. It learns nothing."""

    Config = SimulatorPlannerConfig
    schedule = Schedule()
    obeys_masks = True

    def __init__(self, spec: EnvSpec, config: SimulatorPlannerConfig) -> None:
        require(spec.roll_out, "This agent plans in the simulator. Set --env.simulator true.")
        assert spec.roll_out is not None
        self.config, self.spec, self._roll_out = config, spec, spec.roll_out
        self._actions = actions = Actions(spec.action_space)
        self._planner = Planner(config.planner, actions.domain, bounds=actions.bounds)
        self._constraint = None
        if config.planner.constraint:
            example = (
                zeros(spec.observation_space)["state"],
                actions.to_env(jnp.zeros((1, 1, actions.size))),
            )
            obs = jax.eval_shape(spec.roll_out, jax.random.key(0), *example)[0]
            self._constraint = self._planner.constraint(sum(x.size for x in _unmasked(obs)), _flat)

    def init(self, key: jax.Array) -> PyTree:
        return ()

    def policy(self, learner: PyTree) -> PyTree:
        return ()

    def init_memory(self) -> PlanMemory:
        return self._planner.init()

    def act(
        self, policy: PyTree, memory: PlanMemory, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        return self.search(policy, memory, obs, key)[0]

    def record(self, learner: PyTree, steps: Step) -> tuple[PyTree, Metrics]:
        return learner, {}

    def update(self, learner: PyTree, steps: Step, key: jax.Array) -> tuple[PyTree, Metrics]:
        return learner, {}

    def unused_settings(self) -> Unused:
        return self._planner.unused()

    def search(
        self, policy: PyTree, memory: PlanMemory, obs: PyTree, key: jax.Array
    ) -> tuple[Decision, jax.Array]:
        """Act, and also return every candidate as the environment's actions."""

        def score_fn(key: jax.Array, plans: jax.Array) -> PyTree:
            rollouts = self._roll_out(key, obs["state"], self._actions.to_env(plans))
            return judge_plans(rollouts, plans, self._planner.discount, None, self._constraint)

        mask = self.spec.action_mask(obs)
        best, info = self._planner(key, score_fn, memory, mask=mask, trace=True)
        assert info.trace is not None
        action, memory = self._planner.executed(best[0], memory, info.state)
        action, tried = map(self._actions.to_env, (action, info.trace.candidates))
        return Decision(action, memory), tried

    def foresee(
        self, policy: PyTree, memory: PlanMemory, obs: PyTree, action: PyTree, key: jax.Array
    ) -> tuple[PlanMemory, ScoreFn]:
        """Give the sum of any plan's rewards."""
        return memory, lambda key, plans: self._roll_out(key, obs["state"], plans)[1].sum(1)


def _unmasked(obs: PyTree) -> list[jax.Array]:
    return jax.tree.leaves(obs | {ACTION_MASK: None} if isinstance(obs, dict) else obs)


def _flat(obs: PyTree) -> jax.Array:
    return jnp.concatenate([x.ravel() for x in _unmasked(obs)], dtype=float)
