"""How a checkpoint of an older format becomes one of today's. It happens in memory, on loading.

The tables go by the type of a state, so users' agents are migrated where they hold our states, and
only there. For each of today's types, they map the start of a dotted name to what it was before.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import numpy as np

from jaxrl_hier._settings.nested import flatten
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._trees import is_under, named_leaves
from jaxrl_hier.curiosity import EllipticalBonus
from jaxrl_hier.networks import fourier_frequencies
from jaxrl_hier.planning import CellGraph
from jaxrl_hier.run._config.schema import RunConfig

Arrays = dict[str, np.ndarray]
Migration = Callable[[str, Arrays, RunConfig, PyTree], Arrays]
"""`(part, arrays, config, shapes) -> arrays` of the next format.

The part is "state" or "policy". The arrays are its stored leaves by dotted name, without the empty
ones. The config is the run's, and the shapes are the PyTree that today's code expects.
"""
_Names = Mapping[str, Mapping[str, str]]

_FLAT_REPLAY = {
    "replay.buffer": "replay",
    "replay.episodes": "episodes",
    "replay.signals": "signals",
    "replay.factors.items": "signals.items.episodic factor",
    "replay.factors": "signals",
}
_FORMAT_2: _Names = {
    "FlatState": _FLAT_REPLAY,
    "UVFState": _FLAT_REPLAY,
    "ValuePlanState": _FLAT_REPLAY
    | {"model.params": "model", "model.optimizer": "model_optimizer"}
    | {"encoder.params": "keypoints", "encoder.optimizer": "keypoint_optimizer"}
    | {"encoder.stored": "stored_points"},
    "ValuePlanPolicy": {"encoder": "keypoints"},
    "HIROState": {"low.actor_critic": "low", "low.comovement": "high.comovement", "low": ""},
    "HIROPolicy": {"low.actor": "low", "low.comovement": "high.comovement", "low": ""}
    | {"high.actor": "high", "high.context_stats": "context_stats"},
    "HIROMemory": {"low": ""},
    "PlannerState": {"model.params": "model", "model.optimizer": "optimizer"},
}
"""These are the names in format 2. The first that fits holds, and "" is no level of its own."""
_FORMAT_1: _Names = {
    "LoopState": {"train": "learning", "collector": "actors"},
    "TrainState": {"metrics": "tally"},
    "NormStats": {"goal": "target", "state.vector": "state"},
    "Segment": {"end": "ending"},
    "SequenceBuffer": {"episode_step": "place"},
    "BonusState": {"scale": "size"},
    "FlatState": {"actor_critic": "td3", "stats": "seen"},
    "FlatPolicy": {"stats": "seen"},
    "UVFState": {"actor_critic": "td3", "stats": "seen", "context_stats": "contexts"},
    "UVFPolicy": {"stats": "seen", "context_stats": "contexts"},
    "HIROState": {"stats": "seen", "goal_space_stats": "motion", "replay": ""},
    "HIROPolicy": {"stats": "seen", "subgoal_bounds": "box"},
    "HIROMemory": {"segment_step": "slot"},
    "HIROReplayState": {"last_step": "pending"},
    "HighLevelState": {"actor_critic": "td3"},
    "SubgoalTransition": {"step": "move", "end": "ending", "subgoal_changed": "switched"},
    "PlannerState": {"rarity": "visits", "actor_critics": "guides"},
    "PlannerPolicy": {"rarity": "visits"},
    "PlannerMemory": {"started": "begun", "exploring": "curious", "predicted_path": "course"},
    "SegmentModelParams": {"displacement": "stride"},
    "EllipticalBonus": {"covariance": ""},
    "PPOAgentState": {"reset_obs": "opening", "bonus": ""},
    "PlaNetState": {"stats": "seen"},
    "PlaNetPolicyParams": {"stats": "seen"},
    "SequenceStats": {"any_terminated": "any_ending"},
}
"""These take the names of format 2 on to those of format 1."""


def _from_format_1(part: str, arrays: Arrays, config: RunConfig, shapes: PyTree) -> Arrays:
    """Rename the arrays, and add the Fourier frequencies that format 1 drew from fixed seeds."""
    second, first = (dict(_names(shapes, x)) for x in ([_FORMAT_2], [_FORMAT_2, _FORMAT_1]))
    renamed = {second[name]: arrays[old] for name, old in first.items() if old in arrays}
    settings = dict(flatten(config.agent, "."))  # A user's agent may nest or omit the scale.
    scale = next((x for key, x in settings.items() if key.endswith(".fourier_scale")), 1.5)
    for name, node in _nodes_of_kinds(shapes, "EllipticalBonus", "SegmentModelParams"):
        size, count = node.frequencies.shape
        frequencies = fourier_frequencies(size, count, scale=scale, seed=0)
        if isinstance(node, EllipticalBonus):
            frequencies = EllipticalBonus.init(size, scale=scale).frequencies
        renamed[second[f"{name}frequencies"]] = np.asarray(frequencies)
    return renamed


def _from_format_2(part: str, arrays: Arrays, config: RunConfig, shapes: PyTree) -> Arrays:
    """Give each part its own state, and add what format 2 did not count."""
    renamed = {name: arrays[old] for name, old in _names(shapes, [_FORMAT_2]) if old in arrays}
    added: Arrays = {"train.cut_steps": np.zeros(2, np.int32)} if part == "state" else {}
    for name, replay in _nodes_of_kinds(shapes, "ReplayState"):
        for field, leaf in named_leaves({"hindsight": replay.hindsight, "signals": replay.signals}):
            value: PyTree = np.inf if field.startswith("hindsight.least_") else 0
            if field in ("signals.position", "signals.size"):
                value = renamed.get(name + field.replace("signals", "episodes.episode_steps"), 0)
            added[name + field] = np.full(leaf.shape, value, leaf.dtype)
    for name, high in _nodes_of_kinds(shapes, "MapState"):
        added |= {name + field: x for field, x in _additions_to_map(high, name, renamed)}
    return added | renamed


def _additions_to_map(shapes: PyTree, name: str, arrays: Arrays) -> list[tuple[str, np.ndarray]]:
    """Return a map's arrays as zeros, but for its hash table and its best node."""
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    old: PyTree = {
        x: arrays.get(f"{name}graph.{x}") for x in ("cells", "size", "visits", "rewards")
    }
    if any(
        np.shape(x) != getattr(blank.graph, field).shape or x is None for field, x in old.items()
    ):
        return []  # The checkpoint is refused for what it lacks.
    graph = jax.jit(CellGraph.indexed)(blank.graph._replace(**old))
    best = np.int32(np.where(graph.visits > 0, graph.rewards, -np.inf).argmax())
    graph = {x: np.asarray(getattr(graph, x)) for x in ("hazards", "goal_reward", "slots")}
    return named_leaves(
        {"graph": graph, "best": best, "at_goal": blank.at_goal, "goals": blank.goals}
    )


def _names(node: PyTree, tables: Sequence[_Names]) -> list[tuple[str, str]]:
    """Return each leaf's dotted name, and what the tables in turn make of it."""

    def walk(node: PyTree) -> Iterator[tuple[str, str]]:
        for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node):
            if not path:
                yield "", ""
                return
            field = jax.tree_util.keystr(path, simple=True)
            for name, old in walk(child):
                old = _joined(field, old)
                for table in tables:
                    old = _renamed(old, table.get(_kind(node), {}))
                yield _joined(field, name), old

    return [(name or "value", old or "value") for name, old in walk(node)]


def _renamed(name: str, table: Mapping[str, str]) -> str:
    start = next((x for x in table if is_under(name, [x])), None)
    return name if start is None else _joined(table[start], name[len(start) + 1 :])


def _joined(*names: str) -> str:
    return ".".join(filter(None, names))


def _kind(node: PyTree) -> str:
    return type(node).__name__ if type(node).__module__.startswith("jaxrl_hier.") else ""


def _nodes_of_kinds(tree: PyTree, *kinds: str) -> Iterator[tuple[str, PyTree]]:
    """Yield our states of these types, each with the start of its arrays' names."""
    for path, node in jax.tree.leaves_with_path(tree, is_leaf=lambda x: _kind(x) in kinds):
        if _kind(node) in kinds:
            yield "".join(f"{jax.tree_util.keystr((x,), simple=True)}." for x in path), node


FORMAT_VERSION = 3
MIGRATIONS: dict[int, Migration] = {1: _from_format_1, 2: _from_format_2}
"""For each older format, the migration that leads to the next."""


def migrate(version: int, part: str, arrays: Arrays, config: RunConfig, shapes: PyTree) -> Arrays:
    """Take one part of a checkpoint from the format in which it was written to today's."""
    for older in range(version, FORMAT_VERSION):
        arrays = MIGRATIONS[older](part, arrays, config, shapes)
    return arrays
