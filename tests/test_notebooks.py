"""The notebooks run in a reduced form. `make notebooks` runs them in full."""

import json
import sys
import types
from pathlib import Path

import matplotlib
import pytest

NOTEBOOKS = [
    pytest.param(file, marks=[pytest.mark.slow] * (file.stem == "7-open-agents"), id=file.stem)
    for file in sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("file", NOTEBOOKS)
@pytest.mark.thorough
def test_every_cell_runs_and_a_picture_is_stored(file, monkeypatch, tmp_path):
    """A kernel would import JAX anew, so the cells run here, as `__main__` like a kernel's."""
    cells = [cell for cell in json.loads(file.read_bytes())["cells"] if cell["cell_type"] == "code"]
    matplotlib.use("agg")
    monkeypatch.setenv("QUICK", "1")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    for cell in cells:
        exec("".join(cell["source"]), vars(main))
    assert any("image/png" in x.get("data", ()) for cell in cells for x in cell["outputs"])
