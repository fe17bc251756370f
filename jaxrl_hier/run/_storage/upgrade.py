"""How the settings that an earlier release stored become today's. No other code knows old names."""

import dataclasses

from jaxrl_hier import agents, planning
from jaxrl_hier._settings.building import section_types
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.references import is_reference, resolve
from jaxrl_hier.agents._parts.preprocessing import PreprocessingConfig
from jaxrl_hier.run._config.presets import PRESETS
from jaxrl_hier.run._config.schema import is_complete

_MOVED = {"env.copies": "env.num_envs", "agent.samples_when_greedy": "eval.sample"}
_RENAMED = {
    "blind_to": "masked_dims",
    "curious_share": "explore_fraction",
    "output_length": "policy_init_scale",
    "rare_first": "priority_exponent",
    "stall": "stall_threshold",
    "target_swap": "goal_relabel_prob",
    "wave_scale": "fourier_scale",
    "waves": "fourier_features",
}
"""These settings of agents, and of their sections, have new names."""
_BEFORE: dict[type, Settings] = {
    **{
        x: {"convolutions": False}
        for x in (agents.TD3Config, agents.UVFConfig, agents.HIROConfig, agents.HIROPlanConfig)
    },
    planning.JourneyConfig: {"toll_weight": 0.0, "hazard_cost": 0.0, "doubt": 0.0},
    agents.PlannerConfig: {"choose": "mean"},
    agents.PPOConfig: {"kl_weight": 0.0},
    agents.PriorConfig: {"reads_vector": False},
    agents.ValuePlanConfig: {"curiosity_steps": None},
}
"""This is what a run did before these settings existed, where that is not their default."""
_ENCODE_GRIDS = (PreprocessingConfig, agents.PPOConfig)
"""A run of these that stores no `grids`, whatever its format, read its grids flattened."""
_OF_ALGORITHM: dict[str, Settings] = {
    "td3": {"ddpg": False, "target_noise": 0.2, "target_noise_clip": 0.5}
    | {"residual_weight": 0.0, "dqda_clip": None},
    "sac": {"temperature": 0.1, "temperature_lr": 1e-3, "target_entropy": -0.5}
    | {"constraint_weight": 0.0},
}
"""Every flat agent stored the settings of both algorithms, which had these defaults."""
_OF_HIRO = ("relabel", "candidates", "candidate_std", "representation")
_DROPPED: dict[type, tuple[str, ...]] = {
    agents.TD3Config: (*_OF_ALGORITHM["sac"],),
    agents.SACConfig: (*_OF_ALGORITHM["td3"],),
    agents.ValuePlanConfig: (*_OF_ALGORITHM["td3"],),
    agents.HIROExploreConfig: (*_OF_HIRO, "relative_goals", "subgoal_center"),
    agents.SegmentsConfig: tuple(x.name for x in dataclasses.fields(agents.OffPolicyConfig)),
}
"""Runs stored these settings of another algorithm or agent."""
_ALWAYS_STORED = {"env.time_limit", "env.action_repeat", "env.pixels"}
"""These tell a run's own settings from a long file of the user's, which must keep its masks."""
_BUILT_IN = {preset.settings["agent.id"] for preset in PRESETS.values()}


def upgraded(stored: Settings, preset: str = "", *, trusted: bool = False) -> Settings:
    """Return the settings of a run or a file as they are spelled now.

    A file that names no agent is for the `preset`'s. Only a user's agent can tell which settings it
    inherits from ours and which are its own, so those change only if it is `trusted` to run.
    """
    dotted = {_MOVED.get(key, key): value for key, value in flatten(merge(stored))}
    settings = merge(dotted)
    # Formats 1 and 2 are told by a setting that every later run stores.
    is_old_run = is_complete(settings) and "env.goal_info" not in dotted
    if is_complete(settings) and dotted.keys() >= _ALWAYS_STORED:
        settings["env"].setdefault("action_masks", False)
    of_preset = PRESETS[preset].settings["agent.id"] if preset in PRESETS else preset
    agent = str(dotted.get("agent.id", of_preset))
    has_old_name = any(x.startswith("agent.") and x.rpartition(".")[2] in _RENAMED for x in dotted)
    predates_grids = is_complete(settings) and "agent.grids" not in dotted
    if not ((is_old_run or has_old_name or predates_grids) and is_reference(agent)):
        return settings
    if trusted or agent in _BUILT_IN:
        config = getattr(resolve(agent), "Config", None)
        settings["agent"] = _upgraded_section(config, settings["agent"], is_old_run)
        if predates_grids and issubclass(config or object, _ENCODE_GRIDS):
            settings["agent"]["grids"] = False
    return settings


def _upgraded_section(cls: type | None, settings: Settings, is_old_run: bool) -> Settings:
    """Upgrade the settings of a dataclass, and of its sections."""
    fields = {field.name: field for field in (dataclasses.fields(cls) if cls else ())}
    bases = cls.__mro__ if cls and is_old_run else ()
    dropped = {name for base in bases for name in _DROPPED.get(base, ())} - fields.keys()
    section = {name: x for base in bases for name, x in _BEFORE.get(base, {}).items()}
    for name, value in settings.items():
        if name not in fields and _RENAMED.get(name) in fields:
            name = _RENAMED[name]
        is_section = name in fields and isinstance(value, dict)
        for kind in section_types(fields[name]) if is_section else ():
            value = _upgraded_section(kind, value, is_old_run)
        if name not in dropped:
            section[name] = value
    return section | _with_effect({x: settings[x] for x in dropped if x in settings}, section)


def _with_effect(dropped: Settings, kept: Settings) -> Settings:
    """Return today's settings for those of another algorithm that a flat agent had changed."""
    algorithm = kept.get("algorithm")
    changed = {
        name: dropped[name]
        for owner, defaults in _OF_ALGORITHM.items()
        for name, default in defaults.items()
        if dropped.get(name, default) != default and (algorithm == owner or ":" in str(algorithm))
    }
    single = {"num_critics": 1, "delay": 1} if algorithm and dropped.get("ddpg") else {}
    return single | ({"algorithm_kwargs": changed} if changed else {})
