"""Agents: the lower layers wired to the protocol in `jaxrl_hier.core.Agent`."""

from jaxrl_hier.agents._bonus import BonusConfig
from jaxrl_hier.agents._hiro import HIRO
from jaxrl_hier.agents._hiro_config import HIROConfig
from jaxrl_hier.agents._hiro_plan import HIROPlan
from jaxrl_hier.agents._hiro_plan_config import HIROPlanConfig, SegmentModelConfig
from jaxrl_hier.agents._level import LevelConfig
from jaxrl_hier.agents._planet import PlaNet
from jaxrl_hier.agents._planet_config import (
    AugmentConfig,
    HeadConfig,
    PlaNetConfig,
    WorldModelConfig,
)
from jaxrl_hier.agents._planner import PlannerConfig
from jaxrl_hier.agents._ppo import PPO
from jaxrl_hier.agents._ppo_config import PPOConfig
from jaxrl_hier.agents._representation import RepresentationConfig
from jaxrl_hier.agents._simulator_planner import SimulatorPlanner, SimulatorPlannerConfig
from jaxrl_hier.agents._td3 import TD3, TD3Config
from jaxrl_hier.agents._uvf import UVF, UVFConfig

__all__ = [
    "HIRO",
    "PPO",
    "TD3",
    "UVF",
    "AugmentConfig",
    "BonusConfig",
    "HIROConfig",
    "HIROPlan",
    "HIROPlanConfig",
    "HeadConfig",
    "LevelConfig",
    "PPOConfig",
    "PlaNet",
    "PlaNetConfig",
    "PlannerConfig",
    "RepresentationConfig",
    "SegmentModelConfig",
    "SimulatorPlanner",
    "SimulatorPlannerConfig",
    "TD3Config",
    "UVFConfig",
    "WorldModelConfig",
]
