"""Agents: the lower layers wired to the protocol in `jaxrl_hier.core.Agent`."""

from jaxrl_hier.agents._common.bonus import BonusConfig
from jaxrl_hier.agents._common.planner import PlannerConfig
from jaxrl_hier.agents._flat.agent import SAC, TD3
from jaxrl_hier.agents._flat.config import SACConfig, TD3Config
from jaxrl_hier.agents._flat.uvf import UVF, UVFConfig
from jaxrl_hier.agents._hiro.agent import HIRO
from jaxrl_hier.agents._hiro.config import (
    HIROConfig,
    HIROExploreConfig,
    HIROPlanConfig,
    RepresentationConfig,
    SegmentModelConfig,
)
from jaxrl_hier.agents._hiro.exploring_agent import HIROExplore
from jaxrl_hier.agents._hiro.planning_agent import HIROPlan
from jaxrl_hier.agents._off_policy.config import OffPolicyConfig
from jaxrl_hier.agents._planet.agent import PlaNet
from jaxrl_hier.agents._planet.config import (
    AugmentConfig,
    HeadConfig,
    PlaNetConfig,
    WorldModelConfig,
)
from jaxrl_hier.agents._planet.prior import PriorConfig
from jaxrl_hier.agents._ppo.agent import PPO
from jaxrl_hier.agents._ppo.config import PPOConfig
from jaxrl_hier.agents._simulator_planner import SimulatorPlanner, SimulatorPlannerConfig
from jaxrl_hier.agents._value_plan.agent import ValuePlan
from jaxrl_hier.agents._value_plan.config import (
    KeypointConfig,
    LatentModelConfig,
    SearchConfig,
    ValuePlanConfig,
)

__all__ = [
    "HIRO",
    "PPO",
    "SAC",
    "TD3",
    "UVF",
    "AugmentConfig",
    "BonusConfig",
    "HIROConfig",
    "HIROExplore",
    "HIROExploreConfig",
    "HIROPlan",
    "HIROPlanConfig",
    "HeadConfig",
    "KeypointConfig",
    "LatentModelConfig",
    "OffPolicyConfig",
    "PPOConfig",
    "PlaNet",
    "PlaNetConfig",
    "PlannerConfig",
    "PriorConfig",
    "RepresentationConfig",
    "SACConfig",
    "SearchConfig",
    "SegmentModelConfig",
    "SimulatorPlanner",
    "SimulatorPlannerConfig",
    "TD3Config",
    "UVFConfig",
    "ValuePlan",
    "ValuePlanConfig",
    "WorldModelConfig",
]
