"""`fit`, from a log to a run like any other."""

import json
import warnings

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from probes import Ledge, rows_of
from tiny import SAC, VALUE_PLAN

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.planning import MPC, Controller
from jaxrl_hier.run._cli import main

COLUMNS = {"table.observation": ["level"], "table.action": ["valve: a"]}
SMALL = {
    "value-plan": VALUE_PLAN
    | {
        "model": {"gated": [16], "hidden": [16], "batch_size": 32, "lr": 1e-2},
        "hidden": [16],
        "batch_size": 32,
    }
    | {
        "critic_hidden": [32],
        "capacity": 300,
        "discount": 0.8,
        "actor_lr": 3e-3,
        "critic_lr": 3e-3,
    },
    "planet": {"model": {"stochastic": 4, "belief": 16, "hidden": [16], "embedding": 8}}
    | {"prior": {"hidden": [16], "critic_width": 16, "batch_size": 32, "discount": 0.8}}
    | {"batch_size": 8, "chunk_length": 8, "lr": 1e-2},
}
pytestmark = pytest.mark.filterwarnings("ignore:On held-out steps")


def tank(count=2_000):
    """The level follows x' = 0.8 x + 200 + 1000 u, and should be 1,100, where u is 0.02."""
    valve, level = np.random.default_rng(0).uniform(-0.1, 0.1, count), [1_000.0]
    for opening in valve:
        level.append(0.8 * level[-1] + 200 + 1_000 * opening)
    reward = -(((np.array(level[1:]) - 1_100) / 100) ** 2)
    return pd.DataFrame({"level": level[:-1], "valve: a": valve, "reward": reward})


def ledge():
    action = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    return {"observations": np.sin(np.arange(200.0)), "actions": action, "rewards": np.ones(200)}


def fitted(preset, out, data, updates, **more):
    settings = COLUMNS | {"agent": SMALL[preset]}
    return jaxrl_hier.fit(preset, out, data=data, updates=updates, settings=settings, **more)


def settled(control):
    level = 1_000.0
    for _ in range(20):
        level = 0.8 * level + 200 + 1_000 * float(control(np.array([level]))[0])
    return level


@pytest.mark.thorough
def test_a_file_gives_a_run_that_resumes_loads_and_is_reported(tmp_path, capsys):
    tank(200).to_csv(file := tmp_path / "tank.csv", index=False)
    (config := tmp_path / "small.yaml").write_text(json.dumps({"agent": SAC | {"capacity": 300}}))
    words = ["fit", "sac", "--data", file, "--config", config, "--out", tmp_path / "runs"]
    words += ["--table.observation", "level", "--table.action", "valve: a", "--seeds", "0", "1"]
    assert main([*map(str, words), "--updates", "250"]) == 0
    run = tmp_path / "runs/seed-1"
    assert main(["fit", "sac", "--out", str(run), "--updates", "500"]) == 0
    assert [row["step"] for row in rows_of(run)] == [250, 500]
    assert (
        json.loads((run / "validation.json").read_text())["columns"]["level"]["linear"][-1] < 0.01
    )
    assert abs(jaxrl_hier.load_policy(run)([1_000.0])) <= 0.1
    stats = jaxrl_hier.load_run(run).state.stats.state["vector"]
    assert stats.mean == pytest.approx(tank(199).level.mean(), rel=1e-5)

    assert main(["eval", str(run)]) == 2 and "fitted with no environment" in capsys.readouterr().err
    with pytest.raises(UsageError, match="has no model"):
        jaxrl_hier.load_model(run)
    tank(201).to_csv(file, index=False)
    with pytest.raises(UsageError, match="has changed since this run began"):
        jaxrl_hier.fit("sac", run, updates=750)


@pytest.mark.slow
@pytest.mark.parametrize("preset", SMALL)
def test_the_policy_and_the_model_control_the_plant(preset, tmp_path):
    run = fitted(preset, tmp_path, tank(), 5_000)
    assert settled(jaxrl_hier.load_policy(run)) == pytest.approx(1_100, abs=40)
    model = jaxrl_hier.load_model(run)
    state, reward, continues = model.step(model.encode([1_000.0]), [0.0])
    assert model.names == ["level"] and model.predict(state) == pytest.approx(1_000, abs=15)
    assert (reward, continues) == pytest.approx((-1, 1), abs=0.5)
    assert model.disagreement(model.step(model.encode([1_900.0]), [0.5])[0]) > 1

    def step(state, action, key):
        state, *_ = model.step(state, action)
        return state, -model.predict(state)[0], 1.0

    def constraint(state, action):
        return 900 - model.predict(state)[0]

    controller = Controller(MPC(step, horizon=4, constraint=constraint, **model.actions))
    assert settled(lambda obs: controller(model.encode(obs))) == pytest.approx(900, abs=20)


@pytest.mark.thorough
def test_a_sine_and_its_cosine_stay_on_their_circle_far_from_the_log(tmp_path):
    turns = np.random.default_rng(0).uniform(-0.1, 0.1, (300, 1))
    angle = np.cumsum(turns) - turns[:, 0]
    log = {"observations": np.column_stack([np.cos(angle), angle, np.sin(angle)]), "actions": turns}
    settings = {"agent": SMALL["value-plan"]}
    jaxrl_hier.fit("value-plan", tmp_path, data=log, updates=500, settings=settings)
    model = jaxrl_hier.load_model(tmp_path)
    state, step = model.encode([1.0, 0.0, 0.0]), jax.jit(model.step)
    for _ in range(30):
        state, _, _ = step(state, np.array([0.1]))
    cos, angle, sin = model.predict(state)
    assert np.hypot(cos, sin) == pytest.approx(1, abs=1e-4)
    assert angle > 1.5


@pytest.mark.thorough
def test_with_no_rewards_the_model_of_the_lowest_held_out_error_is_kept(tmp_path):
    """The end of the log follows another law, which more training only makes worse."""
    data = tank(1_000).drop(columns="reward")
    data.loc[900:, "valve: a"] *= -1
    run = fitted("value-plan", tmp_path, data, 12_000)
    errors = [row["validation/error"] for row in rows_of(run) if "validation/error" in row]
    report = json.loads((run / "validation.json").read_text())
    both = [report["columns"]["level"][kind] for kind in ("model", "model_median")]
    kept = np.exp(np.log(both).mean()) / data.level[:900].std(ddof=0)
    assert kept == pytest.approx(min(errors), rel=1e-3) and [*report["columns"]] == ["level"]
    with pytest.raises(UsageError, match="has no policy"):
        jaxrl_hier.load_policy(run)
    with pytest.raises(UsageError, match="Pass it again"):
        jaxrl_hier.fit("value-plan", run, updates=13_000)
    jaxrl_hier.report([run], tmp_path / "report")
    assert "validation/error" in (tmp_path / "report/summary.csv").read_text()


@pytest.mark.slow
def test_a_resumed_fit_is_the_same_and_training_goes_on_from_it(tmp_path):
    settings = {"agent": SMALL["value-plan"], "fit.model_updates": 1_000, "eval.episodes": 1}
    for name, updates in (("whole", 1_500), ("parts", 750), ("parts", 1_500)):
        given = {"data": ledge(), "env": Ledge, "updates": updates, "settings": settings}
        with warnings.catch_warnings(action="ignore"):
            jaxrl_hier.fit("value-plan", tmp_path / name, **given)
    whole, parts = (jaxrl_hier.load_run(tmp_path / x).state for x in ("whole", "parts"))
    chex.assert_trees_all_equal(whole, parts)
    assert "eval/return_mean" in rows_of(tmp_path / "whole")[-1] and whole.replay.size == 0

    own = {
        "agent": {k: x for k, x in SMALL["value-plan"].items() if k not in ("model", "curiosity")}
    }
    later = jaxrl_hier.Training("value-plan", env=Ledge, init_from=tmp_path / "whole", settings=own)
    chex.assert_trees_all_equal(jax.device_get(later.state.model.params), whole.model.params)


@pytest.mark.slow
def test_a_sweep_fits(tmp_path, jobs_in_this_process):
    np.savez(tmp_path / "log.npz", **ledge())
    given = {"preset": "td3", "fit": True, "data": str(tmp_path / "log.npz"), "steps": 250}
    given |= {"agent.hidden": [4], "grid": {"agent.cloning_weight": [0.1, 1]}}
    outcome = jaxrl_hier.sweep(given, tmp_path / "sweep")
    assert [*outcome.values()] == [None, None]
    assert all((run / "validation.json").exists() for run in outcome)


def test_train_does_not_turn_into_a_fit(tmp_path, capsys):
    assert main(["train", "td3", "--out", str(tmp_path), "--fit.horizon", "3"]) == 2
    assert "jaxrl-hier fit" in capsys.readouterr().err


def test_training_takes_arrays_too():
    training = jaxrl_hier.Training("sac", env=Ledge, data=ledge(), settings={"agent": SAC})
    assert training.state.stats.state["vector"].count == 199


@pytest.mark.parametrize(
    ("preset", "given", "cause"),
    [
        ("ppo", {}, "PPO cannot learn from data alone"),
        ("sac", {"data": None}, "No data is set"),
        ("sac", {"data": "absent.csv"}, "There is no file"),
        ("sac", {"data": [1, 2]}, "not a list"),
        ("sac", {"data": tank(50)}, "Name the columns of the data"),
        ("sac", {"data": {x: ledge()[x] for x in ("observations", "actions")}}, "has no rewards"),
        ("sac", {"env": "Pendulum-v1"}, r"observations of the data have the shape \[\]"),
        ("sac", {"settings": {"fit.action_high": 0.5}}, "has the action 0.6"),
        ("sac", {"settings": {"agent.data_fraction": 0.5}}, "A fit collects nothing"),
        ("sac-her", {}, "Hindsight needs the task's compute_reward"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(preset, given, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.fit(preset, tmp_path / "run", **{"data": ledge()} | given)
    assert not (tmp_path / "run").exists()
