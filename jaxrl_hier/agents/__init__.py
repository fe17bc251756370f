"""Agents: the lower layers wired to the protocol in `jaxrl_hier.core.Agent`."""

from jaxrl_hier.agents._hiro.agent import HIRO, HIROConfig
from jaxrl_hier.agents._hiro.exploring_agent import HIROExplore, HIROExploreConfig, SegmentsConfig
from jaxrl_hier.agents._hiro.level import OffPolicyConfig
from jaxrl_hier.agents._hiro.planning_agent import HIROPlan
from jaxrl_hier.agents._hiro.planning_config import HIROPlanConfig
from jaxrl_hier.agents._hiro.representation import RepresentationConfig
from jaxrl_hier.agents._hiro.segment_model import SegmentModelConfig
from jaxrl_hier.agents._parts.bonus import BonusConfig
from jaxrl_hier.agents._parts.planner import PlannerConfig
from jaxrl_hier.agents._planet.agent import PlaNet
from jaxrl_hier.agents._planet.config import (
    AugmentConfig,
    HeadConfig,
    PlaNetConfig,
    PriorConfig,
    WorldModelConfig,
)
from jaxrl_hier.agents._ppo.agent import PPO
from jaxrl_hier.agents._ppo.config import PPOConfig
from jaxrl_hier.agents._sac import SAC, TD3, SACConfig, TD3Config
from jaxrl_hier.agents._simulator_planner import SimulatorPlanner, SimulatorPlannerConfig
from jaxrl_hier.agents._uvf import UVF, UVFConfig
from jaxrl_hier.agents._value_plan.agent import ValuePlan
from jaxrl_hier.agents._value_plan.config import ValuePlanConfig
from jaxrl_hier.agents._value_plan.keypoints import KeypointConfig
from jaxrl_hier.agents._value_plan.model import LatentModelConfig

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
    "SegmentModelConfig",
    "SegmentsConfig",
    "SimulatorPlanner",
    "SimulatorPlannerConfig",
    "TD3Config",
    "UVFConfig",
    "ValuePlan",
    "ValuePlanConfig",
    "WorldModelConfig",
]
