"""Write docs/api/ from the docstrings of every public name. `make api` runs this."""

import ast
import importlib
import inspect
import itertools
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import jaxrl_hier

PACKAGE = Path(jaxrl_hier.__file__).parent
Definition = ast.FunctionDef | ast.ClassDef | ast.AnnAssign


def packages() -> list[str]:
    return sorted(file.parent.name for file in PACKAGE.glob("*/__init__.py"))


def members(body: list[ast.stmt]) -> Iterator[tuple[str, Definition, str]]:
    """Yield each name that a module or class defines, with its definition and docstring."""
    for node, following in itertools.pairwise([*body, ast.Pass()]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.AnnAssign):
            text = getattr(following.value, "value", "") if isinstance(following, ast.Expr) else ""
            yield ast.unparse(node.target), node, inspect.cleandoc(text)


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
        marks = [f"@{x.id}\n" for x in node.decorator_list if isinstance(x, ast.Name)]
        returns = ast.unparse(node.returns or ast.Constant(None))
        head = f"{''.join(marks)}def {node.name}({ast.unparse(node.args)}) -> {returns}:"
    return f"{head}\n" + textwrap.indent("\n".join(filter(None, inner)) or "...", "    ")


def page(package: str) -> str:
    module = importlib.import_module(f"jaxrl_hier.{package}")
    found = {}
    for file in sorted((PACKAGE / package).glob("_*.py")):
        for name, node, text in members(ast.parse(file.read_bytes()).body):
            found.setdefault(name, []).append((f"{module.__name__}.{file.stem}", node, text))

    names, blocks = sorted(module.__all__, key=str.lower), []
    parts = [f"# `{module.__name__}`", "<!-- Written by `make api`. -->", inspect.getdoc(module)]
    for name in names:
        value = getattr(module, name)
        _, node, text = max(found[name], key=lambda x: x[0] == getattr(value, "__module__", ""))
        bases = [x for x in getattr(value, "__mro__", ())[1:] if x.__name__ in found]
        hidden = [found[x.__name__][0][1:] for x in bases if x.__name__ not in module.__all__]
        blocks.append("\n".join(stub(*x) for x in [(node, text), *hidden]))
    command = [sys.executable, "-m", "ruff", "format", "--line-length=100", "-"]
    code = subprocess.check_output(command, input="\nNEXT_NAME\n".join(blocks), encoding="utf-8")
    for name, block in zip(names, code.split("NEXT_NAME"), strict=True):
        parts += [f"## `{name}`", f"```python\n{block.strip()}\n```"]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    for package in packages():
        Path(__file__).with_name("api").joinpath(f"{package}.md").write_text(page(package), "utf-8")
