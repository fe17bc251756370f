"""Reading settings from YAML 1.2 files and flags, and writing them so that they read the same."""

import io
import itertools
import json
import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from jaxrl_hier._errors import UsageError, require, require_at_most
from jaxrl_hier._settings.nested import MAX_DEPTH, MAX_VALUES, Settings, flatten, merge
from jaxrl_hier._settings.untyped import Numeral, Word, is_word

_MAX_BYTES = 1_000_000
_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
_YAML, _WORD = "tag:yaml.org,2002:", "!word"


class _Resolver(VersionedResolver):
    """Reads Python's `None`, and marks words such as `no`. Text like that is written in quotes."""

    processing_version = (1, 2)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if kind is not ScalarNode or not implicit[0] or tag in (f"{_YAML}bool", f"{_YAML}null"):
            return tag
        if value == "None":
            return Tag(suffix=f"{_YAML}null")
        return Tag(suffix=_WORD) if is_word(value) else tag


class _Constructor(SafeConstructor):
    yaml_constructors = SafeConstructor.yaml_constructors | {
        _WORD: lambda self, node: Word(node.value),
        f"{_YAML}float": lambda self, node: Numeral(self.construct_yaml_float(node)),
        f"{_YAML}timestamp": SafeConstructor.construct_yaml_str,
        f"{_YAML}value": SafeConstructor.construct_yaml_str,  # a lone =
    }


def read_settings(path: str | os.PathLike[str]) -> Settings:
    """Read a config file or a sweep file.

    A run's own `config.yaml` records the values that the run trained with, so a `no` in it is text,
    even without quotes.
    """
    file = Path(path).expanduser()
    try:
        is_stored = file.name == "config.yaml" and file.with_name("run.json").exists()
        with file.open("rb") as stream:
            data = stream.read(-1 if is_stored else _MAX_BYTES + 1)
        require(is_stored or len(data) <= _MAX_BYTES, f"It is larger than {_MAX_BYTES:,} bytes.")
        text = data.decode(json.detect_encoding(data))
        if not is_stored:  # a web page's no-break spaces, in the indentation or after a name
            text = re.sub(r"(?m)^\s*([\w.-]+:\s)?", lambda x: x[0].replace("\xa0", " "), text)
        settings = _load(text, is_stored=is_stored)
        require(isinstance(settings, dict | None), "It must hold lines of `setting: value`.")
        _require_no_duplicates(settings or {})
    except (OSError, YAMLError, ValueError) as error:
        raise UsageError(f"Cannot read the config file {path}: {_problem(error)}") from None
    return settings or {}


def parse_value(text: str) -> Any:
    """Read a flag's value as that of a file's line. A colon or a `#` in it is only text."""
    is_text = _Resolver().resolve(ScalarNode, text.strip(), (True, False)) == f"{_YAML}str"
    if not text.strip() or (is_text and not text.startswith(("[", "{", "'", '"'))):
        return text
    try:
        return _load(text)
    except YAMLError:
        return Word(text)  # a list with a slip in it, or a path such as [old]/env.py:Env
    except ValueError as error:
        raise UsageError(f"Cannot read the value {text[:40]}: {_problem(error)}") from None


def dump_settings(settings: Settings) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Resolver = _Resolver
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(settings, stream)
    return stream.getvalue()


def _load(source: str, *, is_stored: bool = False) -> Any:
    yaml = YAML(typ="safe", pure=True)
    if not is_stored:
        yaml.Resolver, yaml.Constructor = _Resolver, _Constructor
    try:
        if (root := yaml.compose(source)) is None:
            return None
        _prepare(root, "", 0, {})
        return yaml.constructor.construct_document(root)
    except RecursionError:
        raise UsageError(_TOO_DEEP) from None
    except (TypeError, LookupError) as error:  # a mapping as a key, or a tag that does not fit
        raise UsageError(f"It holds something that is no value ({error}).") from None


def _prepare(node: Node, name: Any, depth: int, counts: dict[tuple[Node, int], int]) -> int:
    """Keep names as they are written, and count the values as if aliases were written out."""
    require(depth <= MAX_DEPTH, _TOO_DEEP)
    if (node, depth) not in counts:
        children = []
        if isinstance(node, SequenceNode):
            _require_no_thousands(node)
            children = [(item, "") for item in node.value]
        for key, value in node.value if isinstance(node, MappingNode) else ():
            is_name = (name, depth) == ("arms", 1) or key.tag == _WORD or key.value == "None"
            if is_name and isinstance(key, ScalarNode) and key.value != "<<":
                key.tag = f"{_YAML}str"
            children += [(key, ""), (value, key.value)]
        count = 1 + sum(_prepare(*child, depth + 1, counts) for child in children)
        require_at_most("The number of values, with aliases written out,", count, MAX_VALUES)
        counts[node, depth] = count
    return counts[node, depth]


def _require_no_thousands(node: SequenceNode) -> None:
    """Refuse `[1,024]`, which YAML reads as 1 and 24."""
    for before, item in itertools.pairwise(node.value):
        is_adjacent = item.start_mark.index == before.end_mark.index + 1
        if is_adjacent and item.tag == _WORD and re.fullmatch(r"0\d+", item.value):
            raise UsageError(
                f"{before.value},{item.value} on line {item.start_mark.line + 1} may be one number "
                "or two. Write a number like 1000 or 0.5, and put a space between two."
            )


def _require_no_duplicates(settings: Settings) -> None:
    """Refuse two values for one setting under different spellings, such as nested and dotted."""
    given: Settings = {}
    for key, value in flatten(settings):
        for name, _ in flatten(merge({key.removeprefix("settings."): 0})):
            first = given.setdefault(name, value)
            require(first is value or first == value, f"{name} has a duplicate. Keep one of them.")


def _problem(error: Exception) -> str:
    """Return the cause in a line, without the advice that the YAML library gives programmers."""
    if isinstance(error, UnicodeError):
        return "It is not in UTF-8. Save it in that encoding."
    if mark := getattr(error, "problem_mark", None):
        return f"{str(getattr(error, 'problem', ''))[:200]}, on line {mark.line + 1}."
    return str(error).partition("\n")[0]
