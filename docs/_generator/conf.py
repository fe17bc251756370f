"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so that a relative link leads to the same file on the
site as on GitHub. A link to a file that is not a page offers it for download.
"""

import importlib.util
import sys
from pathlib import Path

import jaxrl_hier

sys.path.insert(0, str(Path(__file__).parent))

project = html_title = "jaxrl_hier"
release = jaxrl_hier.__version__
extensions = ["myst_nb", "sphinx.ext.viewcode", "manual"]

root_doc = "docs/index"
include_patterns = ["*.md", "docs/**.md", "notebooks/*.md", "notebooks/*.ipynb", "experiments/*.md"]
exclude_patterns = [".*", "build", "runs"]

myst_enable_extensions = ["dollarmath", "html_image"]
myst_dmath_double_inline = True
myst_heading_anchors = 4
nb_execution_mode = "off"
smartquotes = False  # They would turn the two hyphens of a flag into a dash.

add_module_names = False
maximum_signature_line_length = 80
toc_object_entries = False  # They double the time of a build. Each page lists its names.

html_theme = "furo"
html_math_renderer = "mathml"
# MathML needs a font for mathematics, which many phones lack. ziamath's package has a free one.
_FONTS = Path(importlib.util.find_spec("ziamath").origin).with_name("fonts")
html_static_path = ["static", str(_FONTS / "STIXTwoMath-Regular.ttf")]
html_css_files = ["manual.css"]
html_extra_path = ["root"]
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False
