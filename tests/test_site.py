"""The site's generated pages. `make docs` checks their links and equations."""

import importlib
import re
from pathlib import Path

import pytest

import jaxrl_hier
from jaxrl_hier._settings.bounds import Fraction, Positive, Widths
from jaxrl_hier.run._config.help import describe_settings


@pytest.fixture(scope="module")
def generator():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "docs/_generator")
        yield importlib.import_module("settings_pages")


@pytest.fixture(scope="module")
def settings(generator):
    return generator.pages()


def value(page, name):
    (found,) = re.findall(rf"^\| \[`{re.escape(name)}`\].* \| (.*) \|$", page, re.M)
    return found


def test_a_page_has_the_values_of_its_presets_and_not_those_of_a_base_class(settings):
    sac, planet = settings["settings/sac.md"], settings["settings/planet.md"]
    first, rest = sac.split("## The agent's other settings")
    assert (
        value(first, "warmup_steps") == "`2500` in sac<br>`5000` in sac-grid<br>`4000` in sac-her"
    )
    assert value(rest, "capacity") == "`1000000`"
    assert value(planet, "chunk_length") == "`50` in planet-paper<br>`16` in the others"
    assert value(planet, "model.members") == "`3` in planet-ensemble<br>`1` in the others"
    assert value(settings["settings/ppo.md"], "curiosity.weight").startswith("off in ppo, ")


def test_every_preset_is_on_a_page_that_starts_with_ten_settings(generator):
    assert all(len(set(agent["first"])) == 10 for agent in generator.AGENTS.values())
    shown = [preset for agent in generator.AGENTS for preset in generator.presets_of(agent)]
    assert sorted(shown) == sorted(jaxrl_hier.presets())


def test_a_field_that_only_changes_its_default_takes_the_description_of_its_base(settings):
    classes = settings["settings/classes.md"]
    assert "} PaceConfig.warmup_steps\n" in classes and "} SACConfig.warmup_steps\n" not in classes
    sac = classes.split("## `SACConfig`")[1].split("\n## ")[0]
    assert "[`warmup_steps`](classes.md#PaceConfig.warmup_steps) = `2500`" in sac
    meaning = classes.split("} PaceConfig.warmup_steps\n\n")[1][:30]
    assert f"--agent.warmup_steps 2500\n      {meaning}" in describe_settings("sac")


def test_bounds_are_shown(generator):
    assert [generator.type_in_words(x) for x in (Positive, Fraction | None, Widths)] == [
        "a number > 0",
        "a number ≥ 0 and ≤ 1, or `null`",
        "a list (each an integer ≥ 1 and ≤ 100,000)",
    ]


def test_the_reference_describes_every_public_function_and_class_once(generator):
    pytest.importorskip("griffe")
    pages = importlib.import_module("reference_pages").pages(generator.classes())
    described = re.findall(r"^`{5}\{py:\w+\} (\w+)", "\n".join(pages.values()), re.M)
    files = Path(jaxrl_hier.__file__).parent.glob("[!_]*/__init__.py")
    packages = [jaxrl_hier, *(getattr(jaxrl_hier, file.parent.name) for file in files)]
    public = {(name, id(getattr(x, name))) for x in packages for name in x.__all__}
    assert sorted(described) == sorted(name for name, _ in public)
    assert (
        "mask: jax.Array, *, distance: int, free_nats: float = 3.0" in pages["api/world_model.md"]
    )
