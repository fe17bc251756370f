"""Planning over action sequences, with any model or simulator that can score them.

In shapes, H is the horizon, and A and D are the sizes of an action and a goal. A graph has room for
N nodes with K neighbours each, and its positions are measured in cells.
"""

from jaxrl_hier.planning._cem import cem
from jaxrl_hier.planning._controller import Controller
from jaxrl_hier.planning._covariance import Covariance, adapt_covariance
from jaxrl_hier.planning._diagnostics import Agreement, Audit, agreement, audit
from jaxrl_hier.planning._driving import (
    Command,
    Driving,
    command_bonus,
    driving_reward,
    heading_detour,
    heading_penalty,
)
from jaxrl_hier.planning._graph.cells import CellGraph
from jaxrl_hier.planning._graph.costs import cell_tolls, edge_costs
from jaxrl_hier.planning._graph.follower import follow_journey
from jaxrl_hier.planning._graph.journeys import (
    Journey,
    JourneyConfig,
    exploration_weights,
    node_toward,
    plan_path,
)
from jaxrl_hier.planning._graph.paths import shortest_paths, trace_path
from jaxrl_hier.planning._graph.routes import Route, RouteBook
from jaxrl_hier.planning._graph.walls import divided_cells
from jaxrl_hier.planning._mpc import MPC, MPCInfo, MPCState
from jaxrl_hier.planning._objectives import Disagreement, Imagined, PlanObjective, Return
from jaxrl_hier.planning._ranking import constraint_violation, rank_plans
from jaxrl_hier.planning._scoring import ScoreFn, cvar, discounted_return, model_score
from jaxrl_hier.planning._search import CEMInfo, CEMState, CEMTrace
from jaxrl_hier.planning._shaping import limit_rate, spline_basis
from jaxrl_hier.planning._subgoals import (
    Prediction,
    imagine_subgoals,
    is_stalled,
    subgoal_plan_score,
)

__all__ = [
    "MPC",
    "Agreement",
    "Audit",
    "CEMInfo",
    "CEMState",
    "CEMTrace",
    "CellGraph",
    "Command",
    "Controller",
    "Covariance",
    "Disagreement",
    "Driving",
    "Imagined",
    "Journey",
    "JourneyConfig",
    "MPCInfo",
    "MPCState",
    "PlanObjective",
    "Prediction",
    "Return",
    "Route",
    "RouteBook",
    "ScoreFn",
    "adapt_covariance",
    "agreement",
    "audit",
    "cell_tolls",
    "cem",
    "command_bonus",
    "constraint_violation",
    "cvar",
    "discounted_return",
    "divided_cells",
    "driving_reward",
    "edge_costs",
    "exploration_weights",
    "follow_journey",
    "heading_detour",
    "heading_penalty",
    "imagine_subgoals",
    "is_stalled",
    "limit_rate",
    "model_score",
    "node_toward",
    "plan_path",
    "rank_plans",
    "shortest_paths",
    "spline_basis",
    "subgoal_plan_score",
    "trace_path",
]
