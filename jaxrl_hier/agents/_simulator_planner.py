"""CEM in the true simulator: what planning can reach when the model is perfect."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.checks import Unused
from jaxrl_hier.agents._parts.planner import Planner, PlannerConfig
from jaxrl_hier.core import Agent, Decision, EnvSpec, Metrics, PyTree, Schedule, Step
from jaxrl_hier.planning import CEMState, ScoreFn, discounted_return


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
        require(spec.simulate, "This agent plans in the simulator. Set --env.simulator true.")
        assert spec.simulate is not None
        self.config, self.spec, self._simulate = config, spec, spec.simulate
        self._actions = Actions(spec.action_space)
        self._planner = Planner(config.planner, self._actions.domain)

    def init(self, key: jax.Array) -> PyTree:
        return ()

    def policy(self, learner: PyTree) -> PyTree:
        return ()

    def init_memory(self) -> CEMState:
        return self._planner.init()

    def act(
        self, policy: PyTree, memory: CEMState, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        return self.search(policy, memory, obs, key)[0]

    def record(self, learner: PyTree, steps: Step) -> tuple[PyTree, Metrics]:
        return learner, {}

    def update(self, learner: PyTree, steps: Step, key: jax.Array) -> tuple[PyTree, Metrics]:
        return learner, {}

    def unused_settings(self) -> Unused:
        return self._planner.unused()

    def search(
        self, policy: PyTree, memory: CEMState, obs: PyTree, key: jax.Array
    ) -> tuple[Decision, jax.Array]:
        """Act, and also return every candidate as the environment's actions."""

        def score_fn(key: jax.Array, plans: jax.Array) -> jax.Array:
            rewards = self._simulate(key, obs["state"], self._actions.to_env(plans))
            return discounted_return(rewards.T, discount=self._planner.discount)

        mask = self.spec.action_mask(obs)
        best, info = self._planner(key, score_fn, memory, mask=mask, trace=True)
        assert info.trace is not None
        action, tried = map(self._actions.to_env, (best[0], info.trace.candidates))
        return Decision(action, info.state), tried

    def foresee(
        self, policy: PyTree, memory: CEMState, obs: PyTree, action: PyTree, key: jax.Array
    ) -> tuple[CEMState, ScoreFn]:
        """Give the sum of any plan's rewards."""
        return memory, lambda key, plans: jnp.sum(self._simulate(key, obs["state"], plans), 1)
