"""Runs that began from other runs are pooled by what they loaded."""

import pytest
from fake_runs import fake_arm, fake_run, note


def fine_tuned(folder, sources, starts):
    """Seed i scores i. A start is a folder, the digest of what was loaded, and the seed there."""
    for seed, (source, digest, source_seed) in enumerate(starts):
        run = folder / f"seed-{seed}"
        fake_run(run, seed, seed=seed, more={"init_from.run": str(sources / source)})
        if digest:
            note(run, init_from=digest, init_from_seed=source_seed)


@pytest.mark.parametrize(
    ("starts", "scores"),
    [
        ([("p", "aa", 0), ("moved", "aa", 0), ("p", "aa", 0)], [1]),
        ([("p", "aa", 0), ("p", "bb", 0), ("p", "bb", 0)], [0, 1.5]),
        ([("p", "aa", 7), ("p", "bb", 7), ("p", "aa", 7)], [1, 1]),
        ([("p/seed-0", "aa", 0), ("p/seed-1", "bb", 1), ("p/seed-2", "cc", 2)], [1]),
        ([("p/seed-0", "aa", 0), ("p/seed-1", "bb", 1), ("q/seed-2", "cc", 2)], [0.5, 2]),
        ([("p/seed-0", "aa", 0), ("p/seed-1", "bb", 1), ("p/seed-1", "bb", 1)], [0, 1.5]),
        ([("p/seed-0", None, None), ("p/seed-1", None, None), ("p/seed-2", "cc", 2)], [1]),
        ([("p/seed-0", None, None), ("p/seed-0", None, None), ("q", None, None)], [0.5, 2]),
    ],
)
def test_starting_runs_are_known_by_their_contents(tmp_path, arms, starts, scores):
    fine_tuned(tmp_path, tmp_path / "gone", starts)
    assert [iqm for *_, iqm in arms()] == scores


def test_seeds_that_start_from_their_own_seed_are_pooled_if_those_are_one_arm(
    tmp_path, tmp_path_factory, arms
):
    sources, names = tmp_path_factory.mktemp("sources"), ["p/seed-0", "elsewhere", "p/seed-2"]
    for seed, (name, lr) in enumerate(zip(names, [1, 1, 2], strict=True)):
        fake_run(sources / name, 0, seed=seed, lr=lr)
    fine_tuned(tmp_path, sources, [(name, name, seed) for seed, name in enumerate(names)])
    assert arms() == [("td3 init_from=p/seed-*", 2, 0.5), ("td3 init_from=p/seed-2", 1, 2)]


@pytest.mark.parametrize(
    ("steps", "stop", "scores"),
    [
        ([200, 230], None, [0.5]),
        ([100, 102], None, [0.5]),
        ([200, 20], 20, [0.5]),
        ([200, 20], None, [0, 1]),
    ],
)
def test_starting_runs_must_have_trained_equally_far(
    tmp_path, tmp_path_factory, arms, steps, stop, scores
):
    sources = tmp_path_factory.mktemp("sources")
    fake_arm(sources, "p", [0, 0])
    note(sources / "seed-1", stopped_at=stop)
    fine_tuned(tmp_path, sources, [(f"seed-{i}", f"a{i}", i) for i in (0, 1)])
    for seed, step in enumerate(steps):
        note(tmp_path / f"seed-{seed}", init_from_checkpoint={"step": step})
    assert [iqm for *_, iqm in arms()] == scores


@pytest.mark.filterwarnings("error")
def test_a_pretraining_that_was_redone_gives_another_arm(tmp_path, arms):
    for name in "ab":
        fine_tuned(tmp_path / name, tmp_path, [(f"p/seed-{i}", f"{name}{i}", i) for i in (0, 1)])
    assert [x[1] for x in arms()] == [2, 2]


@pytest.mark.filterwarnings("error")
def test_a_paired_arm_and_one_with_a_single_start_each_keep_all_their_seeds(tmp_path, arms):
    fine_tuned(tmp_path / "a", tmp_path, [(f"p/seed-{i}", f"a{i}", i) for i in range(3)])
    fine_tuned(tmp_path / "b", tmp_path, [("p/seed-0", "a0", 0)] * 3)
    assert arms() == [("td3 init_from=p/seed-*", 3, 1), ("td3 init_from=p/seed-0", 3, 1)]
