"""Planning over action sequences, with any model or simulator that can score them.

In shapes, H is the horizon, and A and D are the sizes of an action and a goal. A graph has room for
N nodes with K neighbours each, and its positions are measured in cells.
"""

from jaxrl_hier.planning._cem import CEMInfo, CEMState, CEMTrace, cem
from jaxrl_hier.planning._diagnostics import Agreement, Audit, agreement, audit
from jaxrl_hier.planning._driving import (
    Command,
    Driving,
    command_bonus,
    driving_reward,
    heading_detour,
    heading_penalty,
)
from jaxrl_hier.planning._graph.cells import CellGraph, edge_costs, shortest_paths, trace_path
from jaxrl_hier.planning._graph.follower import follow_journey
from jaxrl_hier.planning._graph.journeys import (
    Journey,
    JourneyConfig,
    exploration_weights,
    node_toward,
    plan_path,
)
from jaxrl_hier.planning._graph.routes import Route, RouteBook
from jaxrl_hier.planning._objectives import Disagreement, Imagined, PlanObjective, Return
from jaxrl_hier.planning._scoring import ScoreFn, discounted_return, model_score
from jaxrl_hier.planning._subgoals import (
    Prediction,
    imagine_subgoals,
    is_stalled,
    subgoal_plan_score,
)

__all__ = [
    "Agreement",
    "Audit",
    "CEMInfo",
    "CEMState",
    "CEMTrace",
    "CellGraph",
    "Command",
    "Disagreement",
    "Driving",
    "Imagined",
    "Journey",
    "JourneyConfig",
    "PlanObjective",
    "Prediction",
    "Return",
    "Route",
    "RouteBook",
    "ScoreFn",
    "agreement",
    "audit",
    "cem",
    "command_bonus",
    "discounted_return",
    "driving_reward",
    "edge_costs",
    "exploration_weights",
    "follow_journey",
    "heading_detour",
    "heading_penalty",
    "imagine_subgoals",
    "is_stalled",
    "model_score",
    "node_toward",
    "plan_path",
    "shortest_paths",
    "subgoal_plan_score",
    "trace_path",
]
