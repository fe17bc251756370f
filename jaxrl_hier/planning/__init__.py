"""Planning over action sequences, with any model or simulator that can score them."""

from jaxrl_hier.planning._cem import CEMInfo, CEMState, CEMTrace, cem
from jaxrl_hier.planning._scoring import ScoreFn, discounted_return, model_score

__all__ = [
    "CEMInfo",
    "CEMState",
    "CEMTrace",
    "ScoreFn",
    "cem",
    "discounted_return",
    "model_score",
]
