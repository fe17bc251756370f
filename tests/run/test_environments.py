"""Environments as users write them, through training, evaluation and a loaded policy."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from harness import build
from PIL import Image, ImageSequence
from probes import Counter, HostCounter, Lamp, Recorder, box, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.core import Decision, EnvSpec
from jaxrl_hier.envs import Outcome
from jaxrl_hier.run._analysis.video import film
from jaxrl_hier.run._cli import main
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._engine.make_env import make_env


def own(name):
    return f"{__file__}:{name}"


def train(folder, env, agent="Idle", steps=20, **settings):
    settings = {"eval.episodes": 0, "eval.max_steps": 5, "log_every": 20} | settings
    return jaxrl_hier.train(
        own(agent), folder, env=env, steps=steps, settings=settings, progress=False
    )


@pytest.fixture(autouse=True)
def no_learning_curve(monkeypatch):
    monkeypatch.setattr("jaxrl_hier.run._analysis.plots._draw_curve", lambda *_: None)


class Idle(Recorder):
    """Pushes with 1 in training, and with 0 when it is greedy."""

    def init(self, key):
        return ()

    def act(self, policy, memory, obs, key, *, greedy):
        return Decision(jnp.full(1, float(not greedy)), memory)

    def record(self, learner, steps):
        return learner, {}


class WinsEverySecond(HostCounter):
    """Has `is_success` only in the last step of a win. A win needs a push, unless it is easy."""

    def __init__(self, easy=False):
        super().__init__()
        self.easy = easy

    def step(self, action):
        obs, *_ = super().step(action)
        wins = self.total % 10 == 0 and (self.easy or action[0] == 1)
        return obs, 0.0, obs[0] == 5, False, {"is_success": True} if wins else {}


def test_success_that_appears_only_on_a_win_is_a_fraction_of_all_episodes(tmp_path):
    run = train(tmp_path, own("WinsEverySecond"), **{"env.kwargs.easy": True})
    assert [row["train/success"] for row in rows_of(run)] == [0.5]
    assert jaxrl_hier.evaluate(run, episodes=20)["success"] == 0.5


def test_no_win_scores_zero_once_training_has_seen_one(tmp_path):
    run = train(tmp_path, own("WinsEverySecond"), log_every=5, **{"eval.episodes": 2})
    assert [row.get("train/success") for row in rows_of(run)] == [None, 1, 0, 1]
    assert rows_of(run)[-1]["eval/success"] == jaxrl_hier.evaluate(run)["success"] == 0


class LateFraction(Counter):
    """Observes whole numbers in a uint8 Box, until its 13th step."""

    observation_space = spaces.Box(0, 255, (1,), np.uint8)

    def step(self, count, action, key):
        return count + 1, Outcome(jnp.where(count < 12, count, 0.75), 0.0)


class TwoRewards(HostCounter):
    def step(self, action):
        return self.count, [1, -10], False, False, {}


@pytest.mark.parametrize(
    ("env", "cause"), [("LateFraction", "uint8 can hold"), ("TwoRewards", "[1, -10]")]
)
def test_a_refused_value_ends_training_and_is_never_saved(env, cause, tmp_path, capsys):
    assert main(["train", own("Idle"), "--env", own(env), "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
    assert all(int(x.name) < 13 for x in tmp_path.glob("checkpoints/[0-9]*"))


def test_evaluation_refuses_what_training_did_not_meet(tmp_path):
    run = train(tmp_path, own("LateFraction"), steps=5, **{"eval.max_steps": 20, "env.num_envs": 1})
    with pytest.raises(UsageError, match="The observation must be whole numbers"):
        jaxrl_hier.evaluate(run)


class NoOptions(HostCounter):
    def reset(self, seed=None):
        return self.count, {}


class NoInfo(HostCounter):
    def reset(self, **kwargs):
        return self.count


class FourValues(HostCounter):
    def step(self, action):
        return self.count, 0.0, False, {}


def wrapped(name):
    return wrappers.TransformObservation(globals()[name](), lambda x: x, None)


@pytest.mark.parametrize("name", ["NoOptions", "NoInfo", "FourValues"])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_old_api_is_named(name, is_wrapped):
    config = {"id": own("wrapped"), "kwargs": {"name": name}} if is_wrapped else {"id": own(name)}
    with pytest.raises(UsageError, match="old Gym API"):
        env = make_env(EnvConfig(**config))
        env.reset()
        env.step(np.zeros(1))


class Buggy(HostCounter):
    def step(self, action):
        _, _ = action


def test_an_error_of_the_environment_itself_is_not_taken_for_the_old_api():
    with pytest.raises(ValueError, match=r"^not enough values to unpack"):
        make_env(EnvConfig(id=own("Buggy"))).step([0])


def asserting():
    raise AssertionError


class Spaceless(gymnasium.Env):
    action_space = box(1, 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("asserting", r"AssertionError\n  at .*test_environments.py, line \d+, in asserting"),
        ("Spaceless", "needs the attribute observation_space"),
    ],
)
def test_an_environment_that_cannot_be_made_says_why(name, message):
    with pytest.raises(UsageError, match=message):
        make_env(EnvConfig(id=own(name)))


class OpensOnce(Lamp):
    """Counts the steps in its frames, and ends after five. Its licence is a new file."""

    def __init__(self, licence, render_mode=None):
        super().__init__(render_mode)
        open(licence, "x").close()

    def step(self, action):
        obs, *_ = super().step(action)
        return obs, 0.0, self.count == 5, False, {}


def counts_in(path):
    with Image.open(path) as video:
        return [x.convert("RGB").getpixel((0, 0))[0] for x in ImageSequence.Iterator(video)]


def test_a_simulator_that_opens_once_trains_and_its_video_shows_the_outcome(tmp_path):
    licence = {"env.kwargs.licence": str(tmp_path / "licence")}
    run = train(tmp_path / "run", own("OpensOnce"), video=True, **licence)
    assert rows_of(run)[-1]["train/length"] == 5
    assert counts_in(run / "video.gif") == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("second", [{"eval.episodes": 1}, {"env.num_envs": 2}])
def test_a_simulator_that_cannot_open_again_gets_the_remedy(second, tmp_path):
    licence = {"env.kwargs.licence": str(tmp_path / "licence")}
    with pytest.raises(UsageError, match=r"(?s)FileExistsError.*--eval.episodes 0"):
        train(tmp_path / "run", own("OpensOnce"), **licence | second)


def test_a_long_video_has_evenly_spaced_frames_and_the_last(tmp_path):
    class Long(Lamp):
        def step(self, action):
            return *super().step(action)[:3], self.count == 201, {}

    spec = EnvSpec(box(1), box(1, 1))
    film(Long(), jaxrl_hier.Policy(Idle(spec), (), spec), tmp_path / "video.gif")
    assert counts_in(tmp_path / "video.gif") == [*range(0, 201, 2), 201]


class Mission(HostCounter):
    """Has a text in its observation, as MiniGrid does."""

    observation_space = spaces.Dict(count=box(1), mission=spaces.Text(20))

    def reset(self, **kwargs):
        return {"count": super().reset()[0], "mission": "get to the goal"}, {}

    def step(self, action):
        count, *rest = super().step(action)
        return {"count": count, "mission": "get to the goal"}, *rest


def test_text_is_left_out_by_state_parts_and_is_otherwise_refused(tmp_path):
    small = {"hidden": [4], "capacity": 40, "batch_size": 4, "warmup_steps": 4, "update_every": 4}
    settings = {"agent": small | {"state_parts": ["count"]}, "eval.episodes": 0}
    with pytest.raises(UsageError, match=r"'mission'.*--agent.state_parts '\[count\]'"):
        build("td3", own("Mission"))
    run = jaxrl_hier.train(
        "td3", tmp_path, env=own("Mission"), steps=8, settings=settings, progress=False
    )
    assert any(name.endswith("critic_loss") for name in rows_of(run)[-1])
    assert jaxrl_hier.load_policy(run)(Mission().reset()[0]) in box(1, 1)
