"""A stored run gives back its learner, at the last step, the best one or a snapshot."""

import json
import shutil
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import pytest
from probes import Climber, Dial, HostDial, Recorder, rows_of

from jaxrl_hier import Training, UsageError, evaluate, load_policy, load_run, train
from jaxrl_hier.core import Part
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._storage.checkpoints import score_of

pytestmark = pytest.mark.usefixtures("quick_runs")


@pytest.mark.parametrize("env", [Dial, HostDial])
def test_a_loaded_run_has_the_whole_learner(tmp_path, env):
    train(Climber, tmp_path, env=env, steps=40, settings={"eval.episodes": 0, "agent.rate": 0.2})
    run, obs = load_run(tmp_path), env.observation_space.sample()
    assert (run.step, run.config.agent["rate"], run.agent.config.rate) == (40, 0.2, 0.2)
    assert run.state.replay.size == run.state.rewards.count == 40
    assert run.policy()(obs) == load_policy(tmp_path)(obs) == run.state.action
    updated, _ = run.agent.update(run.state, None, jax.random.PRNGKey(0))
    assert run.policy(updated)(obs) == updated.action != run.state.action


@pytest.mark.parametrize(
    "preset",
    ["td3", *(pytest.param(x, marks=pytest.mark.slow) for x in ("hiro-plan", "planet-cpc"))],
)
def test_a_run_of_format_1_loads(tmp_path, preset):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-1.zip", tmp_path)
    run = load_run(tmp_path / preset)
    assert run.step == json.loads((tmp_path / preset / "score.json").read_text())["step"]
    chex.assert_trees_all_close(run.policy().params, load_policy(tmp_path / preset).params)
    with pytest.raises(UsageError, match=r"no best policy .* Choose from last \(step 40\), 40"):
        load_run(tmp_path / preset, "best")


class Overshooter(Climber):
    """Its action grows by 0.01 a step, so it is best for `Dial` at step 50, and then gets worse."""

    parts = {"action": Part(("action",)), "replay": Part(("replay",))}  # noqa: RUF012

    def record(self, learner, steps):
        learner, _ = super().record(learner, steps)
        return learner._replace(action=jnp.full(1, learner.rewards.count / 100)), {}

    def update(self, learner, steps, key):
        return learner, {}


EVERY = {"eval.every": 25, "eval.episodes": 1, "log_every": 25}


@pytest.fixture(scope="module")
def overshot(tmp_path_factory):
    """Two seeds that trained together, and were resumed after their best step."""
    folder, settings = tmp_path_factory.mktemp("overshot"), EVERY | {"snapshot_every": 38}
    train(Overshooter, folder, env=Dial, seeds=[0, 1], steps=75, settings=settings)
    return train(Overshooter, folder, seeds=[0, 1], steps=100)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("choice", "step"), [("last", 100), ("best", 50), (40, 40), ("80", 80), ("5e1", 50), (75, 75)]
)
def test_the_last_the_best_and_each_snapshot_can_be_chosen(overshot, choice, step):
    run = load_run(overshot / "seed-1", checkpoint=choice)
    assert (run.step, run.state.rewards.count) == (step, step)
    assert run.state.replay.size == (64 if step in (75, 100) else 0)
    policy = load_policy(overshot / "seed-1", checkpoint=choice)
    assert policy([0.0]) == run.policy()([0.0]) == pytest.approx(step / 100)


def test_each_seed_keeps_its_own_best_and_no_beaten_one(overshot):
    assert [x.name for x in overshot.glob("*/best/*")] == ["50", "50"]
    first, second = (load_run(run, "best").state.rewards.mean for run in overshot.glob("seed-*"))
    assert first != second


def test_eval_takes_a_checkpoint_and_lists_the_choices(overshot, capsys):
    command = ["eval", str(overshot / "seed-0"), "--episodes", "1", "--json", "--checkpoint"]
    assert main([*command, "best"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["step"], result["return_mean"]) == (50, pytest.approx(0))
    for wrong in ("38", "bset", "-1", "nan"):
        assert main([*command, wrong]) == 2
        assert "last (step 100), best (step 50), 40, 50, 75, 80, 100." in capsys.readouterr().err


def test_a_resume_from_before_the_best_goes_back_to_the_best_of_that_time(tmp_path):
    train(Overshooter, tmp_path, env=Dial, steps=25, settings=EVERY)
    train(Overshooter, tmp_path, steps=50, settings={"snapshot_every": 40})
    shutil.rmtree(tmp_path / "checkpoints/50")
    with pytest.warns(UserWarning, match="Using step 25"):
        train(Overshooter, tmp_path, settings={"eval.episodes": 0, "snapshot_every": 0})
    assert evaluate(tmp_path, episodes=1, checkpoint="best")["step"] == 25
    aside = {x.relative_to(tmp_path).as_posix() for x in tmp_path.glob("*/*.dropped-1")}
    assert aside == {"best/50.dropped-1", "snapshots/40.dropped-1"}


def test_a_new_run_starts_from_the_best_but_not_from_its_empty_replay(overshot):
    frozen = {"init_from.checkpoint": "best", "init_from.freeze": ["action"]}
    arguments = {"env": Dial, "init_from": overshot / "seed-0"}
    training = Training(Overshooter, settings=frozen, **arguments)
    training.advance(5)
    assert training.state.action == 0.5
    training.configure({"init_from.freeze": []})
    training.advance(5)
    assert training.state.action == pytest.approx(0.1)
    with pytest.raises(UsageError, match="replay is empty at step 50"):
        Training(
            Overshooter,
            settings={"init_from": {"checkpoint": "best", "parts": ["replay"]}},
            **arguments,
        )


def test_success_ranks_first_and_the_return_breaks_ties():
    rows = [(0.5, 9.0), (1.0, -2.0), (1.0, -1.0)]
    scores = [score_of({"eval/success": x, "eval/return_mean": y}) for x, y in rows]
    assert score_of({"eval/return_mean": 99.0}) < scores[0] < scores[1] < scores[2]


def test_snapshots_change_no_result(tmp_path):
    settings = {"steps": 60, "log_every": 20, "eval.episodes": 0}
    plain = train(Climber, tmp_path / "plain", env=Dial, settings=settings)
    kept = train(Climber, tmp_path / "kept", env=Dial, settings=settings | {"snapshot_every": 25})
    assert rows_of(plain) == rows_of(kept)
    chex.assert_trees_all_equal(load_run(plain).state, load_run(kept).state)


class Remembering(Recorder):
    def policy(self, learner):
        return learner.items.action


@pytest.mark.parametrize(("agent", "size"), [(Recorder, 0), (Remembering, 10)])
def test_a_snapshot_keeps_a_buffer_only_if_the_policy_acts_with_it(tmp_path, agent, size):
    train(agent, tmp_path, env=Dial, steps=15, settings={"snapshot_every": 10, "eval.episodes": 0})
    assert load_run(tmp_path, 10).state.size == size


def test_a_policy_is_scored_on_a_changed_task(tmp_path, capsys):
    train(Overshooter, tmp_path, env=Dial, steps=50, settings={"eval.episodes": 0}, progress=False)
    assert main(["eval", str(tmp_path), "--json", "--env.kwargs.best", "-0.5"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] == pytest.approx(
        -7 * (0.5 + 0.5) ** 2
    )
    assert evaluate(tmp_path)["return_mean"] == pytest.approx(0)
    for settings, cause in [
        ({"agent.rate": 1}, "can change only env"),
        ({"env": HostDial}, "shapes"),
    ]:
        with pytest.raises(UsageError, match=cause):
            evaluate(tmp_path, settings=settings)


def test_a_folder_of_seeds_points_to_one_of_them(tmp_path):
    (tmp_path / "seed-3").mkdir()
    (tmp_path / "seed-3/run.json").touch()
    with pytest.raises(UsageError, match=r"a run such as .*seed-3"):
        load_run(tmp_path)
