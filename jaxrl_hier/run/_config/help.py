"""`jaxrl-hier train PRESET --help`: every setting, with its meaning and the preset's value."""

import ast
import contextlib
import dataclasses
import inspect
import itertools
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from jaxrl_hier._settings.nested import flatten, merge
from jaxrl_hier.run._config.schema import agent_parts, check, preset_settings, preset_under


def describe_settings(preset: str, *, fits: bool = False) -> str:
    settings, command = merge({"env.id": "ID"}, preset_settings(preset)), f"train {preset}"
    if fits:
        settings = preset_under(preset, {"fit": {}, "table": {}, "data": "FILE"})
        command = f"fit {preset} --data FILE"
    config = check(settings)
    usage = f"usage: jaxrl-hier {command} --out DIR [--config FILE.yaml] [--setting VALUE]...\n"
    return "\n".join([usage, *_lines(config, ""), *_lines(agent_parts(config.agent)[1], "agent.")])


def _lines(config: Any, prefix: str) -> Iterator[str]:
    meanings = field_docstrings(type(config))
    for field in dataclasses.fields(config):
        name, value = prefix + field.name, getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            yield from _lines(value, f"{name}.")
            continue
        if prefix and isinstance(value, dict) and value:  # sections by name, such as heads
            yield from (f"  --{k} {json.dumps(v)}" for k, v in flatten(value, f"{name}."))
            yield from _indented(meanings.get(field.name, ""))
            if dataclasses.is_dataclass(section := next(iter(value.values()))):
                for part, meaning in field_docstrings(type(section)).items():
                    yield from _indented(f"NAME.{part}: {meaning}")
            continue
        yield f"  --{name} {json.dumps(value['id'] if name == 'agent' else value, default=str)}"
        yield from _indented(meanings.get(field.name, ""))


def _indented(text: str) -> list[str]:
    return [f"      {line}" for line in textwrap.wrap(" ".join(text.split()), 74)]


def field_docstrings(cls: type) -> dict[str, str]:
    """Return the strings that follow the fields of a class and its bases."""
    found = {}
    for base in reversed(cls.__mro__):
        with contextlib.suppress(OSError, TypeError):  # no source
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = text
    return found
