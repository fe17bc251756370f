"""How a checkpoint of an older format becomes one of today's. It happens in memory, on loading."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from jaxrl_hier._settings.nested import flatten
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._trees import named_leaves
from jaxrl_hier.curiosity import EllipticalBonus
from jaxrl_hier.networks import fourier_frequencies
from jaxrl_hier.run._config.schema import RunConfig

Arrays = dict[str, np.ndarray]
Migration = Callable[[str, Arrays, RunConfig, PyTree], Arrays]
"""`(part, arrays, config, shapes) -> arrays` of the next format.

The part is "state" or "policy". The arrays are its stored leaves by dotted name, without the empty
ones. The config is the run's, and the shapes are the PyTree that today's code expects.
"""

_FORMAT_1_FIELDS = {
    "LoopState": {"train": "learning", "collector": "actors"},
    "TrainState": {"metrics": "tally"},
    "NormStats": {"goal": "target"},
    "Segment": {"end": "ending"},
    "SequenceBuffer": {"episode_step": "place"},
    "BonusState": {"scale": "size"},
    "TD3AgentState": {"actor_critic": "td3", "stats": "seen"},
    "TD3PolicyParams": {"stats": "seen"},
    "UVFState": {"actor_critic": "td3", "stats": "seen", "context_stats": "contexts"},
    "UVFPolicyParams": {"stats": "seen", "context_stats": "contexts"},
    "HIROState": {"stats": "seen", "goal_space_stats": "motion", "replay": ""},
    "HIROPolicyParams": {"stats": "seen", "subgoal_bounds": "box"},
    "HIROCarry": {"segment_step": "slot"},
    "HIROReplay": {"last_step": "pending"},
    "HighLevelState": {"actor_critic": "td3"},
    "SubgoalTransition": {"step": "move", "end": "ending", "subgoal_changed": "switched"},
    "PlannerState": {"rarity": "visits", "actor_critics": "guides"},
    "PlannerParams": {"rarity": "visits"},
    "PlannerCarry": {"started": "begun", "exploring": "curious", "predicted_path": "course"},
    "SegmentModelParams": {"displacement": "stride"},
    "EllipticalBonus": {"covariance": ""},
    "PPOAgentState": {"reset_obs": "opening", "bonus": ""},
    "PlaNetState": {"stats": "seen"},
    "PlaNetPolicyParams": {"stats": "seen"},
    "SequenceStats": {"any_terminated": "any_ending"},
}
"""For each type of state, the fields that had other names. "" stands for no level of its own."""


def _from_format_1(part: str, arrays: Arrays, config: RunConfig, shapes: PyTree) -> Arrays:
    """Rename the fields, and add the Fourier frequencies that format 1 drew from fixed seeds.

    The walk goes by type, so users' agents are migrated where they hold our states, and only there.
    """

    def walk(node: PyTree, new: list[str], old: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        kind = type(node).__name__ if type(node).__module__.startswith("jaxrl_hier.") else ""
        if kind in ("EllipticalBonus", "SegmentModelParams"):
            size, count = node.frequencies.shape
            settings = dict(flatten(config.agent, "."))  # A user's agent may nest or omit it.
            scale = next((x for k, x in settings.items() if k.endswith(".fourier_scale")), 1.5)
            frequencies = fourier_frequencies(size, count, scale=scale, seed=0)
            if kind == "EllipticalBonus":
                frequencies = EllipticalBonus.init(size, scale=scale).frequencies
            yield ".".join([*new, "frequencies"]), np.asarray(frequencies)
        renames = _FORMAT_1_FIELDS.get(kind, {})
        for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node):
            if not path:
                name = ".".join(filter(None, old)) or "value"
                yield from [(".".join(new) or "value", arrays[name])] if name in arrays else []
                return
            field = jax.tree_util.keystr(path, simple=True)
            if (kind, field) == ("NormStats", "state"):
                yield from walk(child["vector"], [*new, field, "vector"], [*old, field])
            else:
                yield from walk(child, [*new, field], [*old, renames.get(field, field)])

    return dict(walk(shapes, [], []))


def _from_format_2(part: str, arrays: Arrays, config: RunConfig, shapes: PyTree) -> Arrays:
    """Add the count of cut action repeats, and what hindsight keeps of the task and its steps."""
    added: Arrays = {}
    for name, node in _nodes_of_kinds(shapes, "TD3AgentState", "ValuePlanState"):
        if node.hindsight is None:
            continue
        for field, leaf in named_leaves({"hindsight": node.hindsight, "signals": node.signals}):
            value: PyTree = np.inf if field.startswith("hindsight.least_") else 0
            if field in ("signals.position", "signals.size"):
                value = arrays.get(name + field.replace("signals", "episodes.episode_steps"), 0)
            added[name + field] = np.full(leaf.shape, value, leaf.dtype)
    if part == "state":
        added["train.cut_steps"] = np.zeros(2, np.int32)
    return added | arrays


def _nodes_of_kinds(tree: PyTree, *kinds: str) -> Iterator[tuple[str, PyTree]]:
    """Yield our states of these types, each with the start of its arrays' names."""

    def is_wanted(node: PyTree) -> bool:
        return type(node).__name__ in kinds and type(node).__module__.startswith("jaxrl_hier.")

    for path, node in jax.tree.leaves_with_path(tree, is_leaf=is_wanted):
        if is_wanted(node):
            yield "".join(f"{jax.tree_util.keystr((x,), simple=True)}." for x in path), node


FORMAT_VERSION = 3
MIGRATIONS: dict[int, Migration] = {1: _from_format_1, 2: _from_format_2}
"""For each older format, the migration that leads to the next."""


def migrate(version: int, part: str, arrays: Arrays, config: RunConfig, shapes: PyTree) -> Arrays:
    """Take one part of a checkpoint from the format in which it was written to today's."""
    for older in range(version, FORMAT_VERSION):
        arrays = MIGRATIONS[older](part, arrays, config, shapes)
    return arrays
