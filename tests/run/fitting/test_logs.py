"""Logs as people have them become real transitions, and nothing else does."""

import copy
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_hier import UsageError
from jaxrl_hier.core._space_text import entry_names, space_as_list, space_from_list
from jaxrl_hier.run._config.schema import TableConfig, check, preset_under
from jaxrl_hier.run._logs.arrays import read_arrays
from jaxrl_hier.run._logs.log import real_steps
from jaxrl_hier.run._logs.source import read_log
from jaxrl_hier.run._logs.spaces import action_space, in_space, with_bounds
from jaxrl_hier.run._logs.tables import read_table

COLUMNS = {"observation": ("x",), "action": ("u",)}
CLEAN = "time,x,u,reward\n0,1.5,0.1,7\n1,2.5,0.2,8\n2,3.5,0.3,9\n"


def rows(log, needs_outcomes=True):
    """Return (observation, reward, next observation, terminated, truncated) of each step."""
    with warnings.catch_warnings(action="ignore"):
        steps = real_steps(copy.copy(log), needs_outcomes=needs_outcomes)
    np.testing.assert_array_equal(steps.first, np.roll(steps.done, 1))
    parts = steps.obs, steps.reward, steps.next_obs, steps.terminated, steps.truncated
    return [*zip(*(x.ravel().tolist() for x in parts), strict=True)]


def table(text, **settings):
    return read_table("t", pd.read_csv(io.StringIO(text)), TableConfig(**COLUMNS | settings))


def from_file(file, **settings):
    given = {"data": str(file)} | ({"table": COLUMNS | settings} if file.suffix != ".npz" else {})
    return read_log(check(preset_under("sac", given)))


def counting(count, **more):
    return {"observations": np.arange(count) + 0.0, "actions": np.zeros(count)} | more


def test_no_transition_crosses_the_end_of_an_episode():
    ends = {"terminals": [0, 0, 1, 0, 0, 0, 0], "timeouts": [0, 0, 0, 0, 1, 0, 0]}
    log = read_arrays("a", counting(7, rewards=10 + np.arange(7), **ends))
    later = [(3, 13, 4, False, True), (5, 15, 6, False, True)]
    start = (0, 10, 1, False, False)
    assert rows(log) == [start, (1, 11 + 12, 2, True, False), *later]
    assert rows(log, False) == [start, (1, 11, 2, False, False), (2, 12, 2, True, False), *later]


def test_logged_next_observations_keep_every_row_and_show_unmarked_ends():
    log = read_arrays("a", counting(3, next_observations=[1.0, 9, 3]))
    assert rows(log) == [(0, 0, 1, False, False), (1, 0, 9, False, True), (2, 0, 3, False, True)]


def test_one_episode_may_have_its_last_observation():
    log = read_arrays("a", counting(3) | {"actions": np.zeros(2), "terminals": [0, 1]})
    assert rows(log) == [(0, 0, 1, False, False), (1, 0, 2, True, False)]


@given(
    st.lists(st.sampled_from(["whole"] * 9 + ["lost", "x", "u", "time"]), min_size=30, max_size=40)
)
def test_lost_rows_and_missing_values_split_the_log(kinds):
    kinds, count = ["whole"] * 40 + kinds, 40 + len(kinds)
    times = pd.date_range("2026-03-01", periods=count, freq="15min")
    frame = pd.DataFrame({"time": times, "x": np.arange(count) + 0.0, "u": 0.5})
    for name in ("x", "u", "time"):
        frame.loc[np.equal(kinds, name), name] = None
    steps = rows(read_table("t", frame[np.not_equal(kinds, "lost")], TableConfig(**COLUMNS)))
    kept = [i for i in range(count - 1) if kinds[i] == "whole" and kinds[i + 1] in ("whole", "u")]
    assert steps == [(i, 0, i + 1, False, i + 1 not in kept) for i in kept]


@pytest.mark.parametrize("flags", [(0, 1, 0), (0, 0, 1), (0, 1, 1)])
def test_a_last_row_with_no_action_holds_the_last_observation(flags):
    text = "episode,x,u,reward,done\na,0,1,5,{}\na,1,1,6,{}\na,2,,,{}\nb,7,1,1,0\nb,8,1,1,0"
    expected = [(0, 5, 1, False, False), (1, 6, 2, True, False), (7, 1, 8, False, True)]
    assert rows(table(text.format(*flags))) == rows(table(text.format(*flags)), False) == expected


def test_an_index_of_dates_shows_gaps_and_a_missing_value_is_reported():
    frame = pd.DataFrame({"x": [0, 1, 2, 3, np.nan], "u": 0.5})
    frame.index = pd.to_datetime([0, 1, 5, 6, 7], unit="h")
    with pytest.warns(match="1 lack a value, first of all row 5"):
        steps = real_steps(read_table("t", frame, TableConfig(**COLUMNS)), needs_outcomes=True)
    assert steps.obs.tolist() == [[0], [2]]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\n\n").replace(",", ", "), {}),
        (CLEAN.replace("\n", ",\n").replace("reward,", "reward"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"separator": ";", "decimal": ","}),
        (CLEAN.replace(",", "\t"), {"separator": r"\t"}),
        (CLEAN.upper(), {}),
        (CLEAN.replace("reward", "gain"), {"reward": "gain"}),
        (CLEAN.replace("\n", "\n31.01.2026 0")[:-12], {"time_format": "%d.%m.%Y %H"}),
    ],
)
def test_a_file_as_people_save_it(text, settings, tmp_path):
    (tmp_path / "log.csv").write_bytes(text.encode())
    expected = [(1.5, 7, 2.5, False, False), (2.5, 8, 3.5, False, True)]
    assert rows(from_file(tmp_path / "log.csv", **settings)) == expected


def test_parquet_and_npz_files(tmp_path):
    pd.read_csv(io.StringIO(CLEAN)).to_parquet(tmp_path / "log.parquet")
    np.savez(
        tmp_path / "log.npz", observations=[1.5, 2.5, 3.5], actions=[0.1] * 3, rewards=[7, 8, 9]
    )
    for name in ("log.parquet", "log.npz"):
        expected = [(1.5, 7, 2.5, False, False), (2.5, 8, 3.5, False, True)]
        assert rows(from_file(tmp_path / name)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("\n2,", "\n0.5,"), "In row 3 of .* is 0.5, which is not after the 1"),
        (CLEAN.replace("\n2,", "\n1,"), "In row 3 of .* not after"),
        (CLEAN.replace("2.5", "warm"), "In row 2 of .*'x' is 'warm', which is not a number"),
        (CLEAN.replace(".", ","), "cannot be read as a table"),
        (CLEAN.replace(",", ";"), "give --table.separator"),
        (CLEAN.replace("reward", "x"), "two columns named 'x'"),
        (CLEAN.replace("reward", "done"), "'done' must be 0 or 1, but is 7.0 in row 1"),
        (CLEAN.replace("\n", "\n01/02/2026 0")[:-12], "Give it as --table.time_format"),
        ("episode,x,u\n" + "a,1,1\nb,2,1\n" * 9, "hold only 0 transitions"),
        ("time,x,u\n", "has no rows"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        rows(from_file(tmp_path / "log.csv"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rewards": np.zeros(3)}, "rewards has 3 rows, but there are 4 actions"),
        ({"dones": np.zeros(4)}, "dones, which would be ignored"),
        ({"actions": np.array([*"abcd"])}, "must have a row of numbers"),
        ({"next_observations": np.zeros((4, 2))}, "but next_observations"),
        ({"rewards": np.zeros((4, 2))}, "one number for each step"),
    ],
)
def test_doubtful_arrays_are_refused(changes, cause):
    with pytest.raises(UsageError, match=cause):
        read_arrays("a", counting(4) | changes)


def test_an_archive_s_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "log.npz", observations=np.array([{}, {}]), actions=[0.0, 1])
    with pytest.raises(UsageError, match="observations is not an array of numbers"):
        from_file(tmp_path / "log.npz")


def test_actions_lie_in_the_least_space_that_holds_them():
    logged = np.float32([[0, -2], [1, 5], [np.nan, np.nan]])
    assert action_space(np.array([3, 5]), finds_switches=False) == spaces.Discrete(3, start=3)
    whole = action_space(logged, finds_switches=False)
    assert (whole.low.tolist(), whole.high.tolist()) == ([0, -2], [1, 5])
    mixed = with_bounds(action_space(logged, finds_switches=True), None, 9)
    assert mixed == spaces.Tuple([spaces.Discrete(2), spaces.Box(-2, 9, (1,))])
    switch, amount = in_space("They", logged[:2], mixed)
    assert (switch.tolist(), amount.tolist()) == ([0, 1], [[-2], [5]])
    with pytest.raises(UsageError, match=r"They hold 0\.5"):
        in_space("They", logged[:2] / 2, mixed)


def test_a_space_survives_its_description():
    parts = spaces.Tuple([spaces.Discrete(2, start=1), spaces.MultiBinary([2])])
    space = spaces.Dict([("b", spaces.Box(np.float32([0, -np.inf]), 1)), ("a", parts)])
    assert space_from_list(space_as_list(space)) == space
    assert entry_names(space, "") == ["b[0]", "b[1]", "a[0][0]", "a[0][1]", "a[1][0]", "a[1][1]"]
