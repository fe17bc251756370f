import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build
from probes import named
from tiny import KEY, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.core._trees import batched_zeros
from jaxrl_hier.replay import Chunk

PIXELS = "jaxrl_hier/PixelPendulum-v0"
DRIVING = "jaxrl_hier/Intersection-v0"


def metrics_of(preset, env, settings):
    return set(build(preset, env, {"agent": settings})[1].shapes().metrics.totals)


def test_the_variants_combine_in_one_agent():
    settings = {
        "model.members": 2,
        "augment.views": 2,
        "objectives": {
            "ranking": {"pairs": "two_view", "window": 4},
            "overshooting": {},
            "inverse": {},
            "latent_prior": {},
            "embedding_l2": {},
        },
        "plan_objectives.disagreement.scale": 1,
    }
    names = metrics_of("planet-cpc", PIXELS, settings)
    assert {
        f"model/{x}" for x in (*settings["objectives"], "cpc/accuracy", "ranking/active")
    } <= names
    assert "model/image" not in names


@pytest.mark.parametrize("preset", ["planet-pixels", "planet-cpc"])
@pytest.mark.parametrize(
    "settings",
    [
        {"chunk_length": 4, "model.embedding": 7, "objectives.cpc.negative_actions": True},
        {
            "model": {"image_side": 16, "image_hidden": [8]},
            "objectives.cpc": {"negatives": 2, "penalty_scale": 1.0},
        },
    ],
)
def test_the_pixel_presets_go_with_other_sizes_and_negatives(preset, settings):
    agent = build(preset, PIXELS, {"agent": settings})[1].agent
    _, metrics = jax.eval_shape(lambda: agent.update(agent.init(KEY), None, KEY))
    assert "model/cpc/accuracy" in metrics


def test_driving_learns_a_head_for_each_signal_and_does_not_model_the_command():
    _, loop = build("planet-driving", DRIVING)
    assert {"model/turn/mse", "model/otherlane/mse"} <= set(loop.shapes().metrics.totals)
    assert loop.agent.model.heads["vector"].head.shape == (5,)


def test_only_the_decoder_is_told_the_offsets_and_acting_is_centred():
    settings = {"agent.augment": {"kind": "translate", "views": 2}}
    settings["agent.model.image_layers"] = "standard"
    agent = build("planet-pixels", PIXELS, settings)[1].agent
    data, white = agent.preprocessor, np.full((32, 32, 3), 255, np.uint8)
    real = np.ones((5, 2), bool)

    def read(white, key):
        obs, reward = jnp.broadcast_to(white, (5, 2, 32, 32, 3)), real * np.float32([1, 2])
        rows = batched_zeros(data.example_row, 5, 2)._replace(obs=obs, reward=reward)
        batch = data.batch(key, data.init_stats(), Chunk(rows, real, ~real))
        seen = data.inputs(key, data.init_stats(), white)["image"] > 0
        return batch, agent.model.heads["image"].target(batch)[..., 0] > 0, seen

    batch, lit, seen = jitted(read, white, KEY)
    np.testing.assert_array_equal(batch.reward[0], [1, 2, 1, 2])
    assert (batch.offsets[:, :2] != batch.offsets[:, 2:]).any()
    np.testing.assert_array_equal(
        np.stack([lit.any(2).argmax(-1), lit.any(3).argmax(-1)], -1), batch.offsets
    )

    assert seen[3:-3, 3:-3].all() and seen.sum() == 26 * 26 * 3
    terms = jax.eval_shape(agent.init, KEY).params.terms
    inputs = [
        x["Dense_0"]["kernel"].shape[0]
        for x in (terms["image"]["params"]["body"], terms["reward"]["params"])
    ]
    assert inputs == [80 + 2, 80]


@dataclasses.dataclass(frozen=True)
class Toward:
    """A user's plan objective."""

    push: float = 0.0

    def score(self, imagined):
        assert imagined.states.shape[:2] == imagined.predict("reward").shape == (2, 3)
        return -((imagined.actions - self.push) ** 2).sum()


class Reversing(Toward):
    def for_evaluation(self):
        return Toward(-self.push)


@pytest.mark.parametrize(
    "terms",
    [
        {
            "a": {"id": f"{__file__}:Toward", "push": 0.5, "greedy_scale": 0},
            "b": {"id": f"{__file__}:Toward", "push": -0.5, "scale": 0, "greedy_scale": 1},
        },
        {"a": {"id": f"{__file__}:Reversing", "push": 0.5}},
    ],
)
def test_a_users_plan_objective_can_differ_between_collecting_and_evaluating(terms):
    settings = {
        "plan_objectives": terms | {"return.scale": 0},
        "noise": 0,
        "model.members": 3,
        "planner.horizon": 2,
        "planner.candidates": 160,
        "planner.elites": 20,
    }
    agent = tiny("planet-search", named("Ledge"), settings).agent
    policy = jax.eval_shape(lambda: agent.policy(agent.init(KEY)))
    policy = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), policy)
    policy = policy._replace(stats=policy.stats._replace(steps=10**6))

    def act(policy):
        return [
            agent.act(policy, agent.init_memory(), np.zeros(1), KEY, greedy=x).action[0]
            for x in (False, True)
        ]

    np.testing.assert_allclose(jax.jit(act)(policy), [0.5, -0.5], atol=0.03)


@pytest.mark.parametrize(
    ("preset", "env", "settings", "message"),
    [
        ("planet", "Pendulum-v1", {"plan_objectives.disagreement.scale": 1}, "model.members of 2"),
        ("planet", "Pendulum-v1", {"plan_objectives.return.greedy_scale": 0}, "a greedy_scale"),
        ("planet", "Pendulum-v1", {"augment.kind": "shift"}, "observation has none"),
        ("planet", "Pendulum-v1", {"state_parts": ["eye"]}, "must be among the observation's"),
        ("planet", "Pendulum-v1", {"plan_objectives.command.scale": 1}, "under 'command'"),
        ("planet", DRIVING, {"plan_objectives.driving.scale": 1}, "needs the head speed"),
        ("planet-ranking", "Pendulum-v1", {"heads.continues.scale": 1}, "uncalibrated"),
        ("planet-ranking", DRIVING, {"plan_objectives.command.scale": 1}, "uncalibrated"),
        ("planet-ranking", "Pendulum-v1", {"objectives.ranking.pairs": "two_view"}, "views of 2"),
        ("planet-driving", DRIVING, {"heads.turn.scale": 0}, "heads.turn, whose scale is 0"),
        ("planet", "CartPole-v1", {"plan_objectives.command.scale": 1}, "not discrete"),
        ("planet-driving", "Pendulum-v1", {}, "must be among the observation's"),
    ],
)
def test_what_cannot_combine_is_refused_by_name(preset, env, settings, message):
    with pytest.raises(UsageError, match=message):
        metrics_of(preset, env, settings)


@pytest.mark.parametrize("env", [named("HostCounter"), named("Reach")])
def test_a_signal_that_the_environment_lacks_is_refused_by_name(env):
    with pytest.raises(UsageError, match="names speed, but a step's info has"):
        _, loop = build("planet", env, {"env.signals": ["speed"], "agent.capacity": 200})
        state, _ = loop._envs.reset(KEY, {})
        loop._envs.step(state, np.zeros((1, *loop._envs.spec.action_space.shape)), KEY)
