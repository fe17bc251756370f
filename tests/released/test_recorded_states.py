"""Each agent still computes what the first release did. See `recorded_states.py`."""

import json

import jax
import numpy as np
import pytest
from released.recorded_states import CASES, FILE, named_arrays, summary, trained_state

from jaxrl_hier.run._storage.migrations import migrate

QUICK = ("td3", "uvf", "hiro", "ppo", "planet")


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in CASES]
)
@pytest.mark.thorough
def test_the_state_after_a_few_updates_is_the_recorded_one(case):
    config, state = trained_state(case)
    recorded = json.loads(FILE.read_text())[case]
    expected = migrate(1, "state", recorded, config, jax.eval_shape(lambda: state))
    arrays = named_arrays(state)
    assert all(name.startswith("train.metrics.") for name in arrays.keys() - expected.keys())
    assert len(expected) >= len(recorded)
    for name in expected:
        array = arrays[name]
        if name.endswith("train/success"):  # The release miscounted episodes with no report.
            continue
        if name.endswith("frequencies"):  # Format 1 did not store them.
            np.testing.assert_array_equal(array, expected[name])
            continue
        # Processors round differently, and Adam and a matrix inverse magnify that.
        size = expected[name][1]
        np.testing.assert_allclose(
            summary(array), expected[name], atol=0.01 * size + 1e-6, err_msg=name
        )
