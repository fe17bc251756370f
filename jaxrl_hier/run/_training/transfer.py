"""`init_from`: the parts of another run's learner with which a new run starts."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import flatten
from jaxrl_hier.core import Agent, Part, PyTree
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.core._trees import is_under, named_leaves
from jaxrl_hier.replay import ReplayBuffer
from jaxrl_hier.run._analysis.load import load_run
from jaxrl_hier.run._config.schema import NO_ENV, RunConfig
from jaxrl_hier.run._engine.build import chosen_parts
from jaxrl_hier.run._storage.checkpoints import named_arrays
from jaxrl_hier.run._storage.record.origin import origin_entries
from jaxrl_hier.run._storage.record.user_code import without_folders
from jaxrl_hier.run._storage.trust.facts import remember


class Start(NamedTuple):
    """The arrays that replace those of a new learner, and what `run.json` notes of them."""

    arrays: dict[str, PyTree]
    origin: dict[str, Any]


def load_start(config: RunConfig, agent: Agent, *, trust: bool = False) -> Start:
    """Load the arrays that a new run starts from, by dotted name, or refuse a misfit."""
    if not (settings := config.init_from):
        return Start({}, {})
    remember(dataclasses.asdict(config))  # The source may name the same code as this run.
    source = load_run(settings.run, checkpoint=settings.checkpoint, trust=trust)
    old_env, new_env = (without_folders(x.env.id) for x in (source.config, config))
    if old_env != new_env and NO_ENV not in (old_env, new_env):
        warnings.warn(
            f"init_from: {settings.run} was trained on {old_env}, and this run is on {new_env}. "
            "If you meant the same task, name it with --env.",
            stacklevel=2,
        )
    if old_env == NO_ENV and (spec := getattr(agent, "spec", None)):
        _warn_of_other_bounds(settings.run, source.spec.action_space, spec.action_space)
    stored = dict(named_leaves(source.state))
    shapes = dict(named_leaves(jax.eval_shape(agent.init, jax.random.PRNGKey(0))))
    loaded, frozen = chosen_parts(config, type(agent))

    def names_in(part: Part, leaves: dict[str, PyTree]) -> list[str]:
        return [name for name, x in leaves.items() if x.size and is_under(name, part.fields)]

    arrays = {}
    for part_name, part in loaded.items():
        names = names_in(part, shapes)
        if source.config.fit and not (settings.parts or names_in(part, stored)):
            continue  # A fit does without some parts, such as curiosity.
        require(names or not settings.parts, f"init_from: this agent has no {part_name} to load.")
        require(
            not (settings.parts and _has_only_empty_buffers(source.state, part)),
            f"init_from: {part_name} is empty at step {source.step} of {settings.run}. The best "
            "and the snapshots hold no replay. Take the last checkpoint, or leave the part out.",
        )
        for name in dict.fromkeys(names and names + names_in(part, stored)):
            there, here = (_described(leaves.get(name)) for leaves in (stored, shapes))
            require(
                there == here,
                f"init_from: the part {part_name} does not fit. {name} is {there} in "
                f"{settings.run}, but {here} here. Use that run's settings, or leave the part out "
                "with --init-from.parts.",
            )
            arrays[name] = stored[name]
        _warn_of_other_meaning(part_name, part, source.config, config)
    require(arrays, "init_from: the agent's `parts` name nothing in its learner.")
    for part_name, part in frozen.items():
        require(
            (names := names_in(part, shapes)) and arrays.keys() >= set(names),
            f"init_from: {part_name} cannot be frozen, since it is not loaded.",
        )
    seed, plain = source.config.seed, named_arrays(arrays)
    return Start(arrays, origin_entries(Path(settings.run), source.step, seed, plain))


def _has_only_empty_buffers(learner: PyTree, part: Part) -> bool:
    nodes = jax.tree.leaves_with_path(learner, is_leaf=lambda x: isinstance(x, ReplayBuffer))
    sizes = [
        node.size.sum()
        for path, node in nodes
        if isinstance(node, ReplayBuffer)
        and is_under(jax.tree_util.keystr(path, simple=True, separator="."), part.fields)
    ]
    return bool(sizes) and not any(sizes)


def _described(array: PyTree) -> str:
    return "absent" if array is None else f"{array.dtype}{list(np.shape(array))}"


def _warn_of_other_bounds(run: str, old: Space, new: Space) -> None:
    """Networks measure actions by their box, and a log's may be narrower than its task's."""
    for there, here in zip(leaf_spaces(old), leaf_spaces(new), strict=False):
        if (
            isinstance(there, spaces.Box)
            and isinstance(here, spaces.Box)
            and there.shape == here.shape
        ):
            gap = np.maximum(abs(there.low - here.low), abs(there.high - here.high))
            if (gap > 0.02 * (here.high - here.low)).any():
                warnings.warn(
                    f"init_from: {run} was fitted to actions in {there}, which are stretched to "
                    f"{here} here. Fit it with --env, or with fit.action_low and fit.action_high.",
                    stacklevel=2,
                )


def _warn_of_other_meaning(name: str, part: Part, source: RunConfig, config: RunConfig) -> None:
    old, new = (dict(flatten(dataclasses.asdict(x))) for x in (source, config))
    of_agent = (f"agent.{x}" for x in part.settings)
    for key in dict.fromkeys([*of_agent, "env.action_repeat", "env.fast_rendering"]):
        if key in old and key in new and old[key] != new[key]:
            warnings.warn(
                f"init_from: {name} was trained with {key} {old[key]}, but here it is {new[key]}.",
                stacklevel=2,
            )
