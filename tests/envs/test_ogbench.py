import tempfile

import numpy as np
import pytest

from jaxrl_hier.envs._adapters.families.table import adapter_for

pytest.importorskip("ogbench")
NAME = "pointmaze-teleport-v0"


@pytest.fixture
def maze(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with adapter_for(NAME).make(NAME, {}) as env:
        yield env


def test_a_maze_is_a_goal_task_that_clips_actions_and_leaves_no_file(maze, tmp_path):
    start, _ = maze.reset(seed=0, options=maze.unwrapped.evaluation_targets["task 1"])
    obs, *_, info = maze.step(np.float32([-9, 0]))
    assert obs in maze.observation_space and info["success"] == 0 and not [*tmp_path.iterdir()]
    np.testing.assert_allclose(obs["achieved_goal"] - start["achieved_goal"], [-0.2, 0], atol=1e-5)
    np.testing.assert_allclose(obs["desired_goal"], [0, 24], atol=1)


def test_training_draws_its_own_tasks_by_its_own_seed(maze):
    np.random.seed(0)
    goals = [tuple(maze.reset(seed=seed)[0]["desired_goal"]) for seed in [*range(20), 0]]
    assert goals[0] == goals[-1] and len({*map(tuple, np.round(np.divide(goals, 4)))}) > 5
    assert np.random.random() == np.random.RandomState(0).random()
