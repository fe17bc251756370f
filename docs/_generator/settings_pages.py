"""The pages under docs/settings: the presets' values by agent, and each class of settings once."""

import dataclasses
import functools
import inspect
import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from ruamel.yaml import YAML

from jaxrl_hier import agents
from jaxrl_hier._settings.bounds import Bound, _checked_fields
from jaxrl_hier._settings.nested import flatten
from jaxrl_hier.agents._planet.objectives import OBJECTIVES, PLAN_OBJECTIVES
from jaxrl_hier.run._config.help import field_docstrings
from jaxrl_hier.run._config.presets import PRESETS
from jaxrl_hier.run._config.schema import RunConfig, check, preset_under

AGENTS = YAML(typ="safe", pure=True).load(Path(__file__).with_name("key_settings.yaml"))
TERMS = {x.section: x.built_in for x in (OBJECTIVES, PLAN_OBJECTIVES)}
Values = dict[str, dict[str, Any]]
"""The settings of each preset, by their dotted names."""
docstrings = functools.cache(field_docstrings)


def fields(cls: type) -> dict[str, dataclasses.Field]:
    return {x.name: x for x in dataclasses.fields(cls)}


def is_class_of_settings(kind: Any) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind)


def section(field: dataclasses.Field) -> type | None:
    """Return the class of a section, which may be optional, or of a mapping's entries."""
    return next(filter(is_class_of_settings, (field.type, *get_args(field.type))), None)


def terms(cls: type, name: str) -> dict[str, type]:
    return TERMS.get(name, {}) if cls is agents.PlaNetConfig else {}


def classes() -> list[type]:
    """Return every class that holds settings of a run or an agent, with its bases and sections."""
    found = [RunConfig, *(getattr(agents, x["class"]).Config for x in AGENTS.values())]
    for cls in found:  # The list grows as it is read.
        near = [*cls.__mro__, *map(section, fields(cls).values())]
        near += [term for name in fields(cls) for term in terms(cls, name).values()]
        found += [x for x in dict.fromkeys(near) if is_class_of_settings(x) and x not in found]
    return found


def find(cls: type, name: str) -> tuple[type, str]:
    """Return the class and the field that describe a dotted name."""
    first, *rest = name.split(".")
    field = fields(cls)[first]
    inner = section(field)
    if rest and get_origin(field.type) is dict:
        inner = terms(cls, first).get(rest.pop(0), inner)
    if inner and rest and rest[0] in fields(inner):
        return find(inner, ".".join(rest))
    return cls, first


def describer(cls: type, name: str) -> type:
    """Return the base that describes a field, since a subclass may only change its default."""
    bases = [x for x in cls.__mro__ if name in inspect.get_annotations(x)]
    return next(x for x in reversed(bases) if docstrings(x).get(name) == docstrings(cls).get(name))


def meaning(cls: type, name: str) -> str:
    return " ".join((docstrings(cls).get(name) or section(fields(cls)[name]).__doc__).split())


def page_of(cls: type) -> str:
    return "run.md" if cls.__module__ == RunConfig.__module__ else "classes.md"


def class_link(cls: type) -> str:
    return f"[`{cls.__name__}`]({page_of(cls)}#{cls.__name__.lower()})"


def link(cls: type, name: str) -> str:
    """Return a dotted name as a link to its one description."""
    inner, field = find(cls, name)
    base = describer(inner, field)
    return f"[`{name}`]({page_of(base)}#{base.__name__}.{field})"


def code(value: Any) -> str:
    """Return a value as a flag takes it."""
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def default(field: dataclasses.Field) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


def default_in_words(field: dataclasses.Field) -> str:
    """Return a default. Of a section, return what differs from the defaults of its class."""
    value = default(field)
    if isinstance(value, dict) and value:
        return ", ".join(f"`{name}` = {code(x)}" for name, x in flatten(value))
    if not dataclasses.is_dataclass(value):
        return "required" if value is dataclasses.MISSING else code(value)
    usual = dict(flatten(vars(type(value)())))
    changes = [f"`{k}` = {code(x)}" for k, x in flatten(vars(value)) if x != usual.get(k)]
    return class_link(type(value)) + (f" with {', '.join(changes)}" if changes else "")


def range_in_words(bound: Bound) -> str:
    ends = [(">" if bound.above else "≥", bound.low), ("<" if bound.below else "≤", bound.high)]
    return " and".join(f" {sign} {end:,}" for sign, end in ends if math.isfinite(end))


def type_in_words(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        bounds = [x for x in arguments if isinstance(x, Bound) and arguments[0] in (int, float)]
        return type_in_words(arguments[0]) + "".join(map(range_in_words, bounds))
    if origin is Literal:
        return " or ".join(map(code, arguments))
    if origin in (Union, UnionType):
        return ", or ".join(dict.fromkeys(map(type_in_words, arguments)))
    if origin is tuple:
        size = "a list" if arguments[-1] is ... else f"a list of {len(arguments)}"
        return f"{size} (each {type_in_words(arguments[0])})"
    if origin is dict:
        entries = arguments[1]
        return "a mapping" + (f" to {class_link(entries)}" if is_class_of_settings(entries) else "")
    if is_class_of_settings(kind):
        return f"the settings of {class_link(kind)}"
    words = {int: "an integer", float: "a number", bool: "`true` or `false`", str: "text"}
    words |= {Any: "a description"}
    return (words | {type(None): "`null`", Callable: "a function or class"})[origin or kind]


def class_section(cls: type) -> Iterator[str]:
    """Describe the fields that a class introduces, and name the others with their defaults."""
    yield from (f"## `{cls.__name__}`", inspect.getdoc(cls).split("\n\n")[0])
    kinds, inherited = {name: kind for name, kind, _ in _checked_fields(cls)}, {}
    for name, field in fields(cls).items():
        value = default_in_words(field)
        if (base := describer(cls, name)) is not cls:
            inherited.setdefault(base, []).append(f"{link(cls, name)} = {value}")
            continue
        facts = [f"Takes {type_in_words(kinds.get(name, field.type))}."]
        facts += [f"Default: {value}."] * (value != "required")
        if built_in := terms(cls, name):
            facts.append(", ".join(f"`{k}` is {class_link(x)}" for k, x in built_in.items()) + ".")
        yield (
            f"```{{py:attribute}} {cls.__name__}.{name}\n\n"
            f"{meaning(cls, name)}\n\n{' '.join(facts)}\n```"
        )
    for base, entries in inherited.items():
        yield f"Inherited from {class_link(base)}, with their defaults here: {'; '.join(entries)}."


def resolved(preset: str) -> dict[str, Any]:
    """Return the settings that a run of a preset stores, with no `agent.` before the agent's."""
    settings = dataclasses.asdict(check(preset_under(preset, {})))
    return {name.removeprefix("agent."): value for name, value in flatten(settings)}


def cell(name: str, values: Values) -> str:
    """Return each value of a setting, with the presets that have it unless all do."""
    groups: dict[str, list[str]] = {}
    for preset, settings in values.items():
        is_section = any(x.startswith(f"{name}.") for x in settings)
        text = code(settings[name]) if name in settings else "on" if is_section else "off"
        groups.setdefault(text, []).append(preset)
    if len(groups) == 1:
        return next(iter(groups))
    lines = {text: ", ".join(presets) for text, presets in groups.items()}
    if len(groups[usual := max(groups, key=lambda text: len(groups[text]))]) > 3:
        del lines[usual]
        lines[usual] = "the others"
    return "<br>".join(f"{text} in {presets}" for text, presets in lines.items())


def table(rows: Iterable[tuple[str, str]]) -> str:
    lines = "".join(f"| {setting} | {value} |\n" for setting, value in rows)
    return f"```{{table}}\n:class: settings\n\n| Setting | Value |\n|---|---|\n{lines}```"


def changed(cls: type, values: Values) -> list[str]:
    """Return the names under a class to which a preset gives another value than their default."""
    found = set()
    for settings in values.values():
        for name, value in settings.items():
            if name.split(".")[0] in fields(cls):
                inner, field = find(cls, name)
                usual = json.dumps(default(fields(inner)[field]), default=repr)
                if value != json.loads(usual):
                    found.add(name)
    return sorted(found)


def other_rows(cls: type, values: Values, shown: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a row for each setting. Of a section, only what differs from its class has rows."""
    differing = changed(cls, values)
    for name, field in fields(cls).items():
        value = cell(name, values)
        if inner := section(field):
            value = class_link(inner) + ("" if value == "on" else f"<br>{value}")
        if name not in shown and value != "on":
            yield link(cls, name), value
        for x in differing:
            if x.startswith(f"{name}.") and x not in shown:
                yield link(cls, x), cell(x, values)


def presets_of(agent: str) -> list[str]:
    reference = f"jaxrl_hier.agents:{AGENTS[agent]['class']}"
    return [name for name, x in PRESETS.items() if x.settings["agent.id"] == reference]


def agent_page(agent: str) -> Iterator[str]:
    name, first = AGENTS[agent]["class"], AGENTS[agent]["first"]
    cls, values = getattr(agents, name).Config, {x: resolved(x) for x in presets_of(agent)}
    owners = {x: RunConfig if x.startswith("env.") else cls for x in first}
    yield f"# Settings of `{agent}`"
    yield (
        f"These are the settings of [`{name}`](../api/agents.md#jaxrl_hier.agents.{name}), with "
        "the values that its presets give them on their own tasks. In a flag, the agent's own "
        f"settings take a prefix, as in `--agent.{next(x for x in first if owners[x] is cls)}`."
    )
    yield "\n".join(f"- `{x}`: {PRESETS[x].summary}" for x in values)
    yield "## The ten that matter most"
    yield table(
        (f"{link(owner, x)}<br>{meaning(*find(owner, x))}".replace("|", r"\|"), cell(x, values))
        for x, owner in owners.items()
    )
    yield "## The agent's other settings"
    yield (
        "Each name links to its description. A section has the defaults of the class that it "
        "names, except for the values that this page gives."
    )
    yield table(other_rows(cls, values, first))
    yield from ("## The run", "The presets change these of the [run's own settings](run.md).")
    rest = [x for x in changed(RunConfig, values) if x not in first]
    yield table((link(RunConfig, x), cell(x, values)) for x in rest)


def pages() -> dict[str, str]:
    """Return the text of each page, by its path under docs/."""
    found = {f"{agent}.md": [*agent_page(agent)] for agent in AGENTS}
    found["index.md"] = [
        "# Settings",
        "Each setting is a flag, a key in a file of settings, and a key of `settings` in Python. "
        "`jaxrl-hier train PRESET --help` lists them too.",
        "| Agent | Presets |\n|---|---|\n"
        + "\n".join(f"| [`{x}`]({x}.md) | {', '.join(map(code, presets_of(x)))} |" for x in AGENTS),
        "[The run's own settings](run.md) cover its length, the environment and evaluation. "
        "[Classes of settings](classes.md) describes each setting of the agents once.",
    ]
    found["run.md"] = ["# The run's own settings", "These hold for every agent."]
    found["classes.md"] = [
        "# Classes of settings",
        "Each setting of the agents is described here once, under the class that introduces it. "
        "[An agent's page](index.md) has the values of its presets.",
    ]
    for cls in sorted(classes(), key=lambda x: (x is not RunConfig, x.__name__.lower())):
        found[page_of(cls)] += class_section(cls)
    return {f"settings/{name}": "\n\n".join(parts) + "\n" for name, parts in found.items()}
