import jax
import numpy as np
import pytest
from harness import build

ANT_PRESETS = ["hiro-ant-maze", "hiro-orig-paper", "hiro-xy-paper", "hiro-repr-paper"]


@pytest.mark.parametrize(
    "task",
    [
        pytest.param("Maze", marks=pytest.mark.slow),
        pytest.param("Push", marks=pytest.mark.slow),
        "Fall",
    ],
)
@pytest.mark.parametrize("preset", ANT_PRESETS)
@pytest.mark.thorough
def test_an_ant_preset_fits_every_ant_task(preset, task):
    _, loop = build(preset, f"jaxrl_hier/Ant{task}-v0")
    policy = jax.eval_shape(loop.agent.policy, loop.shapes().learner)
    goal_size = 15 if preset == "hiro-orig-paper" else 2
    assert policy.low.actor["params"]["Dense_0"]["kernel"].shape[0] == 30 + goal_size
    assert policy.high.actor["params"]["Dense_0"]["kernel"].shape[0] == 30 + (
        3 if task == "Fall" else 2
    )


@pytest.mark.parametrize(("preset", "noise"), [("hiro-orig-paper", 1), ("hiro-repr-paper", 5)])
def test_the_published_noises_hold_in_raw_units(preset, noise):
    config = build(preset, "jaxrl_hier/AntMaze-v0")[1].agent.config
    for level, half_width, own in [(config.low, 30, 1), (config.high, config.subgoal_range, noise)]:
        raw = np.multiply([level.noise, level.target_noise, level.target_noise_clip], half_width)
        np.testing.assert_allclose(raw.T, [[own, 0.2, 0.5]] * len(level.noise))
