"""Reading settings from YAML files and from flags, and writing them so that they read the same."""

import io
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from jaxrl_hier._errors import UsageError, require, require_at_most
from jaxrl_hier._settings.nested import MAX_DEPTH, MAX_VALUES, flatten, merge
from jaxrl_hier._settings.words import Numeral, Word, is_word

_MAX_BYTES = 1_000_000
_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
_YAML = "tag:yaml.org,2002:"
_WORD, _NUMERAL = "!word", "!numeral"
_DIGITS = "[0-9]+(_[0-9]+)*"
_TAGS = {
    f"{_YAML}null": "|~|null|Null|NULL|None",
    f"{_YAML}bool": "true|True|TRUE|false|False|FALSE",
    f"{_YAML}merge": "<<",
    f"{_YAML}int": "[-+]?(0|[1-9][0-9]*(_[0-9]+)*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)",
    _NUMERAL: rf"[-+]?(?!{_DIGITS}$)({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})([eE][-+]?[0-9]+)?",
    f"{_YAML}float": r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
}


class _Resolver(VersionedResolver):
    """Decides what a value without quotes is. Dates are text, and `no` or `010` is a `Word`."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is not ScalarNode or not implicit[0]:
            return super().resolve(kind, value, implicit)
        tags = (tag for tag, pattern in _TAGS.items() if re.fullmatch(pattern, value))
        return Tag(suffix=next(tags, _WORD if is_word(value) else f"{_YAML}str"))


class _Quoter(_Resolver):
    """Has the writer quote any text that either we or plain YAML would read as something else."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        standard = VersionedResolver.resolve(self, kind, value, implicit)
        return super().resolve(kind, value, implicit) if standard == f"{_YAML}str" else standard


class _Scanner(Scanner):
    """Stops at brackets that are nested too deep, whose cost grows with the square of the depth."""

    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        require(self.flow_level <= MAX_DEPTH, _TOO_DEEP)
        super().fetch_flow_collection_start(*args, **kwargs)


class _Constructor(SafeConstructor):
    def word(self, node: ScalarNode) -> Word:
        return Word(node.value)

    def numeral(self, node: ScalarNode) -> Numeral:
        number = Numeral(node.value)
        number.text = node.value
        return number


_Constructor.add_constructor(_WORD, _Constructor.word)
_Constructor.add_constructor(_NUMERAL, _Constructor.numeral)


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a config file or a sweep file.

    A run's own `config.yaml` is plain YAML 1.2. It records the values that the run trained with,
    so a `no` in it is text, even without quotes.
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
        settings = _load(text, VersionedResolver if is_stored else _Resolver)
    except (OSError, YAMLError, ValueError) as error:
        raise UsageError(f"Cannot read the config file {path}: {_problem(error)}") from None
    require(
        isinstance(settings, dict | None),
        f"The config file {path} must hold lines of `setting: value`.",
    )
    return settings or {}


def parse_value(text: str) -> Any:
    """Read a flag's value as that of a file's line. A colon or a `#` in it is only text."""
    is_scalar = _Resolver().resolve(ScalarNode, text.strip(), (True, False)) != f"{_YAML}str"
    if not text.strip() or not (is_scalar or text.startswith(("[", "{", "'", '"'))):
        return text
    try:
        return _load(text, _Resolver)
    except YAMLError:
        return Word(text)  # a list with a slip in it, or a path such as [old]/env.py:Env
    except ValueError as error:
        raise UsageError(f"Cannot read the value {text[:40]}: {_problem(error)}") from None


def dump_settings(settings: dict[str, Any]) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Resolver = _Quoter
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(settings, stream)
    return stream.getvalue()


def _load(source: str, resolver: type) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Resolver, yaml.Constructor = _Scanner, resolver, _Constructor
    try:
        root = yaml.compose(source)
    except RecursionError:
        raise UsageError(_TOO_DEEP) from None
    if root is None:
        return None
    _count_values(root, 0, {})
    _prepare(root, "", {})
    try:
        return yaml.constructor.construct_document(root)
    except (TypeError, LookupError) as error:  # a mapping as a key, or a tag that does not fit
        raise UsageError(f"It holds something that is no value ({error}).") from None


def _count_values(node: Node, depth: int, counts: dict[tuple[int, int], int]) -> int:
    """Count values as if aliases were written out, and refuse too many or too deep a nest."""
    require(depth <= MAX_DEPTH, _TOO_DEEP)
    if (id(node), depth) not in counts:
        count = 1 + sum(_count_values(child, depth + 1, counts) for child in _children(node))
        require_at_most("The number of values, with aliases written out,", count, MAX_VALUES)
        counts[id(node), depth] = count
    return counts[id(node), depth]


def _children(node: Node) -> Iterator[Node]:
    if isinstance(node, MappingNode):
        yield from itertools.chain.from_iterable(node.value)
    elif isinstance(node, SequenceNode):
        yield from node.value


def _prepare(node: Node, name: str, given: dict[str, Node]) -> None:
    """Keep names as they are written, and refuse what would silently lose a value."""
    if isinstance(node, SequenceNode):
        _require_no_thousands(node)
        for item in node.value:
            if not isinstance(item, ScalarNode):
                _prepare(item, "item", {})
    if isinstance(node, MappingNode):
        for key, value in node.value:
            is_merged = key.tag == f"{_YAML}merge"  # an entry may override what `<<` brings
            if not is_merged and isinstance(key, ScalarNode):
                if name == "arms" or key.tag == _WORD or key.value == "None":
                    key.tag = f"{_YAML}str"
                elif key.tag == _NUMERAL:
                    key.tag = f"{_YAML}float"
            _prepare(value, f"{name}.{key.value}".lstrip("."), {} if is_merged else given)
    elif name and node.value != "":
        ((setting, _),) = flatten(merge({name.removeprefix("settings."): 0}))
        first = given.setdefault(setting, node)
        require(
            _spelling(first) == _spelling(node),
            f"{setting} has a duplicate, on lines {first.start_mark.line + 1} and "
            f"{node.start_mark.line + 1}. Keep one of them.",
        )


def _spelling(node: Node) -> Any:
    return node.value if isinstance(node, ScalarNode) else list(map(_spelling, _children(node)))


def _require_no_thousands(node: SequenceNode) -> None:
    """Refuse `[1,024]`, which YAML reads as 1 and 24."""
    for before, item in itertools.pairwise(node.value):
        is_adjacent = item.start_mark.index == before.end_mark.index + 1
        if is_adjacent and item.tag == _WORD and re.fullmatch(r"0\d+", item.value):
            raise UsageError(
                f"{before.value},{item.value} on line {item.start_mark.line + 1} may be one number "
                "or two. Write a number like 1000 or 0.5, and put a space between two."
            )


def _problem(error: Exception) -> str:
    """Return the cause in a line, without the advice that the YAML library gives programmers."""
    if isinstance(error, UnicodeError):
        return "It is not in UTF-8. Save it in that encoding."
    if mark := getattr(error, "problem_mark", None):
        return f"{str(getattr(error, 'problem', ''))[:200]}, on line {mark.line + 1}."
    return str(error).partition("\n")[0]
