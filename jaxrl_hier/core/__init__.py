"""Types, space encoding and running statistics that every other part shares."""

from jaxrl_hier.core._protocol import Agent, Decision, EnvSpec, Metrics, PyTree, Schedule, Step
from jaxrl_hier.core._references import Reference, resolve
from jaxrl_hier.core._spaces import Bounds, encode, encoded_size, zeros
from jaxrl_hier.core._stats import ReturnScale, RunningStats

__all__ = [
    "Agent",
    "Bounds",
    "Decision",
    "EnvSpec",
    "Metrics",
    "PyTree",
    "Reference",
    "ReturnScale",
    "RunningStats",
    "Schedule",
    "Step",
    "encode",
    "encoded_size",
    "resolve",
    "zeros",
]
