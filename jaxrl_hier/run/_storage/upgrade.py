"""How the settings that an earlier release stored become today's. No other code knows old names."""

import dataclasses

from jaxrl_hier._settings.building import section_types
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.references import is_reference, resolve
from jaxrl_hier.run._config.presets import PRESETS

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
_BUILT_IN = {preset.settings["agent.id"] for preset in PRESETS.values()}


def upgraded(stored: Settings, preset: str = "", *, trusted: bool = False) -> Settings:
    """Return the settings of a run or a file as they are spelled now.

    A file that names no agent is for the `preset`'s. Only a user's agent can tell which settings it
    inherits from ours and which are its own, so those change only if it is `trusted` to run.
    """
    dotted = {_MOVED.get(key, key): value for key, value in flatten(merge(stored))}
    settings = merge(dotted)
    of_preset = PRESETS[preset].settings["agent.id"] if preset in PRESETS else preset
    agent = dotted.get("agent.id", of_preset)
    has_old_name = any(x.startswith("agent.") and x.rpartition(".")[2] in _RENAMED for x in dotted)
    if has_old_name and is_reference(agent) and (trusted or agent in _BUILT_IN):
        settings["agent"] = _respelled(getattr(resolve(agent), "Config", None), settings["agent"])
    return settings


def _respelled(cls: type | None, settings: Settings) -> Settings:
    """Give the settings of a dataclass, and of its sections, their present names."""
    fields = {field.name: field for field in (dataclasses.fields(cls) if cls else ())}
    respelled = {}
    for name, value in settings.items():
        if name not in fields and _RENAMED.get(name) in fields:
            name = _RENAMED[name]
        is_section = name in fields and isinstance(value, dict)
        for section in section_types(fields[name]) if is_section else ():
            value = _respelled(section, value)
        respelled[name] = value
    return respelled
