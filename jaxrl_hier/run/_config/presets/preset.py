"""What a preset is, and the settings that several families of them share."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Preset(NamedTuple):
    summary: str
    settings: dict[str, Any]
    fitted: Mapping[str, Any] = MappingProxyType({})
    """`fit` lays these settings over those that it changes in any preset of the agent."""


MAZE = "jaxrl_hier/PointMaze-v0"
DECAY = {"schedule": "linear", "decay_steps": 240_000, "final_fraction": 0.1}

CONTROL = {"env": {"id": "Pendulum-v1", "num_envs": 5, "action_repeat": 2}, "steps": 20_000}
