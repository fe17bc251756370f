"""A Sphinx extension, which makes a site of pages that are plain Markdown."""

import importlib
import re
from pathlib import Path

import reference_pages
import settings_pages
from docutils import nodes
from math_core import LatexError, LatexToMathML
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

LATEX = LatexToMathML(annotation=True, fancy_error=False)
OVERLINE = '<mo stretchy="true">\N{COMBINING LOW LINE}</mo></mover>'
"""Chromium draws a long one too short, so the style sheet draws a border in its place."""


def write_generated_pages(app: Sphinx) -> None:
    """Write docs/api and docs/settings, which git ignores."""
    docs = Path(app.srcdir, "docs")
    for old in [*docs.glob("api/*.md"), *docs.glob("settings/*.md")]:
        old.unlink()
    pages = settings_pages.pages() | reference_pages.pages(settings_pages.classes())
    for name, text in pages.items():
        (docs / name).parent.mkdir(exist_ok=True)
        (docs / name).write_text(text, "utf-8")


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the side bar: a group for each heading of the first page, with the pages it links to.

    A folder's index stands for the folder's other pages.
    """
    if page == app.config.root_doc:
        for title, body in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", source[0], re.M):
            links = re.findall(r"]\(((?:\.\./)?[\w-]+|[\w./]+/(?:index|README))\.md\)", body)
            source[0] += toctree(":hidden:", f":caption: {title}", *dict.fromkeys(links))
    elif page.endswith("/index"):
        source[0] += toctree(":hidden:", ":glob:", "*")
    elif page == "notebooks/README":
        source[0] += toctree(":maxdepth: 1", ":glob:", "?-*", "??-*")  # 9 comes before 10.
    elif page in ("README", "CONTRIBUTING", "experiments/README"):
        app.env.metadata[page]["orphan"] = True


def toctree(*lines: str) -> str:
    return "\n".join(["", "```{toctree}", *lines, "```", ""])


def add_anchors(app: Sphinx, doctree: nodes.document) -> None:
    """Let a Markdown link lead to a function or a setting, as it does to a heading."""
    anchors = app.env.metadata[app.env.docname].setdefault("myst_slugs", {})
    for signature in doctree.findall(addnodes.desc_signature):
        anchors.update({name: (None, name, name) for name in signature["ids"]})


def home_module(app: Sphinx, package: str | None, name: str) -> str | None:
    """Return the module that defines a name, and for an alias of another library's, its package."""
    item = package and getattr(importlib.import_module(package), name.split(".")[0])
    module = getattr(item, "__module__", "")
    return module if module.startswith("jaxrl_hier") else package


def write_mathml(writer: HTML5Translator, node: nodes.math | nodes.math_block) -> None:
    """Write an equation as MathML, which a browser draws with no script."""
    is_block = isinstance(node, nodes.math_block)
    try:
        mathml = LATEX.convert_with_local_state(node.astext(), displaystyle=is_block)
        mathml = mathml.replace(OVERLINE, '<mspace class="overline"></mspace></mover>')
        tag = "div" if is_block else "span"
        writer.body.append(f'<{tag} class="math">{mathml}</{tag}>')
    except LatexError as error:
        logging.getLogger(__name__).warning(f"{error} in {node.astext()}", location=node)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_generated_pages)
    app.connect("source-read", add_navigation)
    app.connect("doctree-read", add_anchors)
    app.connect("viewcode-follow-imported", home_module)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
