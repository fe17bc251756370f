"""Write docs/api/ and docs/settings.md from the docstrings. `make api` runs this."""

import ast
import dataclasses
import importlib
import inspect
import itertools
import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, get_args, get_origin

import jaxrl_hier
from jaxrl_hier import agents
from jaxrl_hier._settings import bounds
from jaxrl_hier.agents._planet.objectives import OBJECTIVES, PLAN_OBJECTIVES
from jaxrl_hier.run._config.help import field_docstrings
from jaxrl_hier.run._config.schema import EnvConfig, RunConfig

PACKAGE = Path(jaxrl_hier.__file__).parent
NOTICE = "<!-- Written by `make api`. -->"
Definition = ast.FunctionDef | ast.ClassDef | ast.AnnAssign
BOUNDED = {
    name: "tuple[int, ...]" if name == "Widths" else get_args(kind)[0].__name__
    for name, kind in vars(bounds).items()
    if get_origin(kind) is Annotated
}


def packages() -> list[str]:
    return sorted(file.parent.name for file in PACKAGE.glob("[!_]*/__init__.py"))


def members(body: list[ast.stmt]) -> Iterator[tuple[str, Definition, str]]:
    """Yield each name that a module or class defines, with its definition and docstring."""
    for node, following in itertools.pairwise([*body, ast.Pass()]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.AnnAssign):
            text = getattr(following.value, "value", "") if isinstance(following, ast.Expr) else ""
            yield ast.unparse(node.target), node, inspect.cleandoc(text)


class PlainTypes(ast.NodeTransformer):
    """Shows a bounded type as the plain one, and leaves out the private base that checks it."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        text = re.sub(r"Annotated\[(\w+), Bound\(.*?\)\]", r"\1", ast.unparse(node.annotation))
        node.annotation = ast.Name(re.sub(r"\w+", lambda x: BOUNDED.get(x[0], x[0]), text))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.bases = [x for x in node.bases if ast.unparse(x) != "Checked"]
        return self.generic_visit(node)


def stub(node: Definition, text: str) -> str:
    """Return a definition as Python, with its docstrings and no bodies."""
    docstring = f'"""{text}\n"""' if "\n" in text else text and f'"""{text}"""'
    if isinstance(node, ast.AnnAssign):
        return f"{ast.unparse(node)}\n{docstring}".strip()
    inner = [docstring]
    if isinstance(node, ast.ClassDef):
        head = f"class {node.name}({', '.join(map(ast.unparse, node.bases))}):".replace("()", "")
        for name, member, own in members(node.body):
            if name in ("__init__", "__call__") or not (name.startswith("_") or name == "setup"):
                inner.append(stub(member, own))
    else:
        decorators = map(ast.unparse, node.decorator_list)
        marks = [f"@{x}\n" for x in decorators if x in ("classmethod", "property", "staticmethod")]
        returns = ast.unparse(node.returns or ast.Constant(None))
        head = f"{''.join(marks)}def {node.name}({ast.unparse(node.args)}) -> {returns}:"
    return f"{head}\n" + textwrap.indent("\n".join(filter(None, inner)) or "...", "    ")


def definitions(package: str) -> dict[str, tuple[Definition, str]]:
    """Return the definition and the docstring of each name in a package's own files."""
    module, found = importlib.import_module(f"jaxrl_hier.{package}"), {}
    files = sorted((PACKAGE / package).rglob("*.py"))
    for file in [*files, PACKAGE / "_settings/references.py"] if package == "core" else files:
        for name, node, text in members(PlainTypes().visit(ast.parse(file.read_bytes())).body):
            home = getattr(getattr(module, name, None), "__module__", "")
            if name not in found or home.endswith(f".{file.stem}"):
                found[name] = node, text
    return found


def page(package: str) -> str:
    """Return a package's page."""
    module, found = importlib.import_module(f"jaxrl_hier.{package}"), definitions(package)
    from_core = [x for x in module.__all__ if x not in found and x in definitions("core")]
    names, blocks = sorted(found.keys() & module.__all__, key=lambda x: (x.lower(), x)), []
    parts = [f"# `{module.__name__}`", NOTICE, inspect.getdoc(module)]
    parts += [f"`{name}` is the one of [`core`](core.md#{name.lower()})." for name in from_core]
    if package == "agents":
        parts.append(
            "Each agent is built as `Agent(spec, config)`. See [Settings](../settings.md)."
        )
    for name in names:
        node, text = found[name]
        if package == "agents":  # Their methods are the protocol's, and their fields are settings.
            node = ast.ClassDef(name, [], [], [], [])
        blocks.append(stub(node, text))
    command = [sys.executable, "-m", "ruff", "format", "--line-length=100", "-"]
    code = subprocess.check_output(command, input="\nNEXT_NAME\n".join(blocks), encoding="utf-8")
    for name, block in zip(names, code.split("NEXT_NAME"), strict=True):
        parts += [f"## `{name}`", f"```python\n{block.strip()}\n```"]
    return "\n\n".join(parts) + "\n"


def setting_rows(config: object, prefix: str) -> Iterator[str]:
    """Yield a row for each setting. A section that is off by default shows what it would take."""
    meanings = field_docstrings(config if is_section(config) else type(config))
    for field in dataclasses.fields(config):
        name, value = prefix + field.name, getattr(config, field.name, {})
        if not dataclasses.is_dataclass(value):
            default = "" if isinstance(value, dict) else f"`{json.dumps(value)}`"
            yield f"| `{name}` | {default} | {' '.join(meanings[field.name].split())} |"
        sections = [value] if dataclasses.is_dataclass(value) else []
        sections += [x for x in get_args(field.type) if value is None and is_section(x)]
        for section in sections:
            yield from setting_rows(section, f"{name}.")
        if field.name == "heads":
            yield from setting_rows(agents.HeadConfig(), f"{name}.NAME.")
        if terms := {"objectives": OBJECTIVES, "plan_objectives": PLAN_OBJECTIVES}.get(field.name):
            for term in terms.built_in:
                made = terms.make(term, terms.defaults.get(term, {}))
                yield from setting_rows(made, f"{name}.{term}.")


def is_section(kind: object) -> bool:
    return isinstance(kind, type) and dataclasses.is_dataclass(kind)


def settings_page() -> str:
    head = ["| Setting | Default | Meaning |", "|---|---|---|"]
    run = RunConfig(env=EnvConfig(id="ID"), agent={})
    tables = {"Every run": [*setting_rows(run, "")]}
    planners = ("HIROPlan", "HIROExplore", "ValuePlan", "PlaNet")
    for name in ("SAC", "TD3", "UVF", "HIRO", *planners, "PPO", "SimulatorPlanner"):
        tables[name] = [*setting_rows(getattr(agents, name).Config(), "agent.")]
    introduction = (
        "Each setting is a flag, a key in a file of settings, and a key of `settings` in Python. "
        "A preset changes\nsome defaults, and `jaxrl-hier train PRESET --help` shows its values."
    )
    parts = [f"## {name}\n\n" + "\n".join(head + rows) for name, rows in tables.items()]
    return "\n\n".join(["# Settings", NOTICE, introduction, *parts]) + "\n"


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its path under docs/."""
    return {f"api/{x}.md": page(x) for x in packages()} | {"settings.md": settings_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        Path(__file__).parent.joinpath(path).write_text(text, "utf-8")
