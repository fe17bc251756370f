"""Refusing a setting that would have no effect, which the agent names in `unused_settings`."""

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier.core import Agent
from jaxrl_hier.core._trees import is_under
from jaxrl_hier.run._config.schema import RunConfig, agent_parts, is_complete, preset_under


def unused_keys(asked: Settings, config: RunConfig, agent: Agent) -> dict[str, str]:
    """Return what each setting that was `asked` for would need to have an effect, if it has none.

    A run's complete settings list those without an effect too, so they ask for nothing.
    """
    unused: dict[str, str] = getattr(agent, "unused_settings", dict)()
    if not config.data and hasattr(agent, "prepare_data"):
        unused = unused | {"data_fraction": "--data"}
    given = {} if is_complete(asked) else dict(flatten(asked.get("agent", {}), "agent."))
    return {
        key: x for key in given for name, x in unused.items() if is_under(key, [f"agent.{name}"])
    }


def ineffective(preset: str, asked: Settings, config: RunConfig, agent: Agent) -> dict[str, str]:
    """Return a sentence on each setting that was changed in vain, by its dotted name.

    A setting may keep its default or the preset's value, whatever is switched off.
    """
    needs = unused_keys(asked, config, agent)
    if not needs:
        return {}
    values = dict(flatten(config.agent, "agent."))
    others = merge({key: value for key, value in values.items() if key not in needs})
    defaults = dict(flatten({"agent": agent_parts(others["agent"])[1]}))
    inherited = dict(flatten(preset_under(preset, {"fit": {} if config.fit else None})))
    return {
        key: f"{key} has no effect without {what}."
        for key, what in needs.items()
        if key in values and not any(x.get(key, ...) == values[key] for x in (defaults, inherited))
    }


def require_effects(preset: str, asked: Settings, config: RunConfig, agent: Agent) -> None:
    problems = ineffective(preset, asked, config, agent)
    require(not problems, "\n".join(problems.values()))
