"""The agent protocol, and the small tools that an agent's author needs."""

from jaxrl_hier._settings.references import Reference, resolve
from jaxrl_hier.core._descent import fit_epochs, gradient_step
from jaxrl_hier.core._keys import key_for
from jaxrl_hier.core._observations import Normalizer
from jaxrl_hier.core._optimizers import OptimizerConfig, make_optimizer
from jaxrl_hier.core._protocol import (
    Agent,
    Decision,
    Dynamics,
    EnvSpec,
    Fitting,
    GoalFunctions,
    Metrics,
    Part,
    PyTree,
    Schedule,
    Step,
)
from jaxrl_hier.core._spaces import Bounds, encode, encoded_size, zeros
from jaxrl_hier.core._stats import ReturnScale, RunningStats
from jaxrl_hier.core._transitions import Segment, Transition
from jaxrl_hier.core._trees import batched_zeros, index, merge_time, prefixed, select, zero_where

__all__ = [
    "Agent",
    "Bounds",
    "Decision",
    "Dynamics",
    "EnvSpec",
    "Fitting",
    "GoalFunctions",
    "Metrics",
    "Normalizer",
    "OptimizerConfig",
    "Part",
    "PyTree",
    "Reference",
    "ReturnScale",
    "RunningStats",
    "Schedule",
    "Segment",
    "Step",
    "Transition",
    "batched_zeros",
    "encode",
    "encoded_size",
    "fit_epochs",
    "gradient_step",
    "index",
    "key_for",
    "make_optimizer",
    "merge_time",
    "prefixed",
    "resolve",
    "select",
    "zero_where",
    "zeros",
]
