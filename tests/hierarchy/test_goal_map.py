import jax
import numpy as np

from jaxrl_hier.hierarchy import GoalMap

update = jax.jit(GoalMap.update)


def test_it_is_least_squares_on_the_successful_steps_of_all_batches():
    random = np.random.default_rng(0)
    goals, success = random.normal(5, 2, (3, 40, 2)), random.random((3, 40)) < 0.5
    positions = goals @ random.normal(size=(2, 3)) + random.normal(size=(3, 40, 3))
    found = GoalMap.init(2, 3)
    for batch in zip(np.float32(goals), np.float32(positions), success, strict=True):
        found = update(found, *batch)
    inputs = np.insert(goals[success], 2, 1, axis=1)
    weights = np.linalg.lstsq(inputs, positions[success])[0]
    np.testing.assert_allclose(found.position(np.float32([1, 9])), [1, 9, 1] @ weights, atol=0.02)


def test_one_goal_lies_at_the_mean_of_its_successes():
    goals, positions = np.full((3, 2), 8.3, np.float32), np.float32([[1], [2], [9]])
    found = update(GoalMap.init(2, 1), goals, positions, np.arange(3) < 2)
    np.testing.assert_allclose(found.position(goals[0]), [1.5], atol=1e-4)
