import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

STEP_EVERY_ENVIRONMENT = """
import gymnasium, jaxrl_hier
print(jaxrl_hier.__file__)
for name in [name for name in gymnasium.registry if name.startswith("jaxrl_hier/")]:
    env = gymnasium.make(name, render_mode="rgb_array")
    env.reset(seed=0)
    env.step(env.action_space.sample())
    print(name, "OpenLake" in name or env.render().shape)  # Gymnasium draws that with pygame
"""


@pytest.mark.thorough
def test_the_installed_wheel_works_in_another_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "jaxrl_hier", source / "jaxrl_hier")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    def run(*command):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, source)
    shutil.rmtree(source)

    location, *stepped = run(sys.executable, "-c", STEP_EVERY_ENVIRONMENT).splitlines()
    assert Path(location).is_relative_to(site)
    assert "jaxrl_hier/PointMaze-v0 (400, 400, 3)" in stepped
    run(site / "bin/jaxrl-hier", "train", "td3", "--out", "run", "--steps", "100")
    assert (tmp_path / "run/checkpoints/100").is_dir()
