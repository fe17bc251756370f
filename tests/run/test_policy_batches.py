"""A policy takes a batch, whose rows are episodes of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from probes import box

from jaxrl_hier import Policy, UsageError
from jaxrl_hier.core import Decision, EnvSpec


class Adder:
    """Its action is the sum of its episode's observations at decisions, and of all its rewards."""

    def init_memory(self):
        return jnp.zeros(1)

    def act(self, policy, memory, obs, key, *, greedy):
        total = memory + sum(x.sum() for x in jax.tree.leaves(obs))
        return Decision(total if greedy else jax.random.uniform(key, (1,)), total, extras=-total)

    def observe(self, memory, step):
        return memory + step.reward, False


class Doubler:
    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(2 * obs)


def adder(space=None, repeat=1, **options):
    spec = EnvSpec(box(2) if space is None else space, box(1), action_repeat=repeat)
    return Policy(Adder(), (), spec, **options)


HOLDER = adder(repeat=2)
ROW = st.tuples(st.integers(-9, 9), st.integers(-9, 9), st.booleans())


@given(st.lists(st.tuples(ROW, ROW, ROW), min_size=1, max_size=8))
def test_each_row_holds_remembers_and_resets_alone(steps):
    HOLDER.reset()
    total, pending, time = np.zeros((3, 3))
    for obs, reward, done in np.array(steps).transpose(0, 2, 1):
        action = HOLDER(np.stack([obs, 0 * obs], 1), reward)
        for i in range(3):
            pending[i] += reward[i] * (time[i] > 0)
            if time[i] % 2 == 0:
                total[i], pending[i] = total[i] + pending[i] + obs[i], 0
        np.testing.assert_array_equal(action, total[:, None])
        np.testing.assert_array_equal(HOLDER.extras, -action)
        HOLDER.reset(done == 1)
        total, pending, time = np.where(done, 0, [total, pending, time + 1])


def test_a_batch_has_any_structure_and_its_rows_draw_apart():
    space = spaces.Dict(cell=spaces.Discrete(5), pair=spaces.Tuple([box(2), box(1)]))
    obs = {"cell": [1, 4], "pair": (np.ones((2, 2)), np.array([[10], [20]]))}
    assert adder(space)(obs).tolist() == [[13], [26]]
    drawn = adder(greedy=False, seed=3)(np.zeros((4, 2)))
    assert len(np.unique(drawn)) == 4 and drawn[0] == adder(greedy=False, seed=3)(np.zeros(2))


def test_a_policy_with_no_memory_takes_any_batch_next():
    policy = Policy(Doubler(), (), EnvSpec(box(1), box(1)))
    for shape in (3, 1), (1,), (1, 1), (5, 1):
        assert policy(np.ones(shape)).tolist() == np.full(shape, 2).tolist()


def test_no_draw_comes_again_when_the_batch_changes():
    policy, drawn = adder(greedy=False), []
    for rows in (3, 2, 3, 2):
        policy.reset()
        drawn += policy(np.zeros((rows, 2))).ravel().tolist()
    assert len(set(drawn)) == 10


def test_each_row_has_its_mask():
    class Highest:
        def act(self, policy, memory, obs, key, *, greedy):
            return Decision((obs["action_mask"] * jnp.arange(3)).argmax())

    space = spaces.Dict(observation=box(1), action_mask=spaces.MultiBinary(3))
    policy = Policy(Highest(), (), EnvSpec(space, spaces.Discrete(3), masked=True))
    assert policy(np.ones((2, 1)), action_mask=np.array([[1, 1, 0], [1, 0, 1]])).tolist() == [1, 2]
    for mask in ([1, 1, 0], 1):
        with pytest.raises(UsageError, match="batch's 2 rows"):
            policy(np.ones((2, 1)), action_mask=mask)


def test_masks_come_by_rows_or_by_parts_unless_that_cannot_be_told():
    class Echo:
        def act(self, policy, memory, obs, key, *, greedy):
            return Decision(obs["action_mask"].reshape(2, 3).argmax(1))

    space = spaces.Dict(observation=box(1), action_mask=spaces.MultiBinary(6))
    policy = Policy(Echo(), (), EnvSpec(space, spaces.MultiDiscrete([3, 3]), masked=True))
    legal = [[0, 1], [2, 0], [1, 1]]
    masks = np.eye(3, dtype=np.int8)[legal]
    for form in masks.reshape(3, 6), tuple(masks), tuple(masks.swapaxes(0, 1)):
        assert policy(np.ones((3, 1)), action_mask=form).tolist() == legal
    with pytest.raises(UsageError, match="rows or parts"):
        policy(np.ones((2, 1)), action_mask=tuple(masks[:2]))


def test_a_wrong_batch_is_refused_and_nothing_is_forgotten():
    policy = adder(spaces.Tuple([box(1), box(1)]))
    three, two = np.ones((3, 1)), np.ones((2, 1))
    policy((three, three))
    for call, message in [
        (lambda: policy((two, two)), "call policy.reset"),
        (lambda: policy((three, two)), r"observation\[1\] must have the batch's 3 rows"),
        (lambda: policy((three, three), [1, 2]), "reward must have the batch's 3 rows"),
        (lambda: policy((three[:0], three[:0])), "no observations"),
        (lambda: policy(np.ones(5)), "tuple of 2, .* but the policy was given"),
        (lambda: policy.reset([0, 1, 2]), "one True or False for each row"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    assert policy((three, three)).tolist() == [[4]] * 3
    policy.reset()
    assert policy((two, two)).tolist() == [[2]] * 2
