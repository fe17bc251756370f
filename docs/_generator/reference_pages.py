"""The pages under docs/api: every name in each `__all__`, as its source declares it."""

import json
import re
import textwrap
from collections.abc import Collection, Iterator
from pathlib import Path

import griffe

import jaxrl_hier

SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:(?: {4}.*)?\n)+)", re.M)


def markdown(docstring: griffe.Docstring | None) -> str:
    """Return a docstring with its Google-style sections as lists."""

    def section(found: re.Match) -> str:
        body = re.sub(r"^([\w*.]+(?:, \w+)*):", r"- `\1`:", textwrap.dedent(found[2]), flags=re.M)
        body = re.sub(r"^ {4}", "  ", body, flags=re.M)
        return f"**{found[1].replace('Args', 'Arguments')}**\n\n{body}\n"

    return SECTION.sub(section, f"{docstring.value}\n") if docstring else ""


def parameters(function: griffe.Function) -> str:
    kinds, parts = griffe.ParameterKind, []
    for x in function.parameters:
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(x.kind, "")
        if x.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        annotation = f": {x.annotation}" if x.annotation else ""
        default = f" = {x.default}" if x.default and not stars else ""
        if x.name not in ("self", "cls"):
            parts.append(f"{stars}{x.name}{annotation}{default}")
    return f"({', '.join(parts)})"


def directive(kind: str, head: str, options: dict[str, object], body: str, depth: int) -> str:
    """Return one of Sphinx's descriptions. Its fence is longer than any within it."""
    fence = "`" * (5 - depth)
    lines = [f":{name}: {json.dumps(str(x))}" for name, x in options.items() if x is not None]
    return "\n".join([f"{fence}{{py:{kind}}} {head}", *lines, "", body, fence, ""])


def entry(name: str, item: griffe.Object, depth: int = 0) -> str:
    """Describe a function, a type alias or a constant, or a member of a class."""
    text = markdown(item.docstring)
    if isinstance(item, griffe.Function):
        head = f"{name}{parameters(item)} -> {item.returns}"
        options = dict.fromkeys(sorted(item.labels & {"classmethod", "staticmethod"}), "")
        return directive("method" if depth else "function", head, options, text, depth)
    if "property" in item.labels:
        return directive("property", name, {"type": item.annotation}, text, depth)
    options = {"type": item.annotation, "value": item.value}
    return directive("attribute" if depth else "data", name, options, text, depth)


def members(cls: griffe.Class, public: Collection[str]) -> Iterator[griffe.Object]:
    """Yield the fields and methods of a class, with those that it takes from private bases."""
    bases = [x for x in reversed(cls.mro()) if x.path not in public]
    for name, x in {k: v for base in [*bases, cls] for k, v in base.members.items()}.items():
        is_private = name == "setup" or (name.startswith("_") and name != "__call__")
        if x.is_alias or x.is_class or is_private:
            continue
        if x.docstring or x.is_function or "property" in x.labels or is_field(x):
            yield x


def is_field(attribute: griffe.Attribute) -> bool:
    return attribute.annotation is not None and not attribute.source.startswith("self.")


def class_entry(cls: griffe.Class, public: dict[str, str], settings: Collection[str]) -> str:
    """Describe a class. The fields of one that holds settings are on the page of such classes."""
    parts, shown, head = [markdown(cls.docstring)], [*members(cls, public)], cls.name
    if cls.path.startswith("jaxrl_hier.agents."):  # An agent's public methods are the protocol's.
        shown = []
    if (config := cls.members.get("Config")) and config.value:
        head += f"(spec: EnvSpec, config: {config.value})"
    elif (init := cls.all_members.get("__init__")) and init.lineno:  # A dataclass's has no line.
        head += parameters(init)
        parts.append(markdown(init.docstring))
    if bases := [f"[`{x.name}`]({public[x.path]})" for x in cls.mro() if x.path in public]:
        parts.append(f"It inherits from {', '.join(bases)}.")
    if cls.path in settings:
        parts.append(f"See [its fields](../settings/classes.md#{cls.name.lower()}).")
        shown = [x for x in shown if x.is_function or "property" in x.labels]
    parts += [entry(x.name, x, depth=1) for x in shown]
    return directive("class", head, {}, "\n\n".join(parts), depth=0)


def pages(settings_classes: Collection[type]) -> dict[str, str]:
    """Return the text of each page, by its path under docs/."""
    root = griffe.load("jaxrl_hier", search_paths=[Path(jaxrl_hier.__file__).parents[1]])
    packages = [x for name, x in sorted(root.modules.items()) if not name.startswith("_")]
    exports = {
        package: {x: package[x].final_target for x in sorted(package.exports, key=str.lower)}
        for package in [root, *packages]
    }
    # A name that several packages export is described once, in the package that defines it.
    links = {}
    for package in [*packages, root]:
        for name, item in exports[package].items():
            if item.path not in links or item.path.startswith(f"jaxrl_hier.{package.name}."):
                links[item.path] = f"{package.name}.md#{package.path}.{name}"

    settings = {f"{x.__module__}.{x.__name__}" for x in settings_classes}
    found, index = {}, ["# Functions and classes", "These are the public names, by package."]
    for package, items in exports.items():
        names = ", ".join(f"[`{name}`]({links[x.path]})" for name, x in items.items())
        about = markdown(package.docstring)
        index += [f"## [`{package.path}`]({package.name}.md)", about.split("\n\n")[0], names]
        parts = [f"# `{package.path}`", f"```{{py:module}} {package.path}\n```", about, names]
        for name, x in items.items():
            if links[x.path].startswith(f"{package.name}.md"):
                parts.append(class_entry(x, links, settings) if x.is_class else entry(name, x))
        found[f"api/{package.name}.md"] = "\n\n".join(parts)
    return found | {"api/index.md": "\n\n".join(index) + "\n"}
