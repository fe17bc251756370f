"""Users' Flax modules, the built-in perceptron's options, and convolutions for TD3 and HIRO."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import build, trained
from probes import Reach, box
from tiny import KEY, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.core._trees import named_leaves
from jaxrl_hier.envs import JaxEnv, Outcome
from jaxrl_hier.networks import MLP
from jaxrl_hier.world_model import Latent


class Linear(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, *inputs):
        return nn.Dense(self.outputs, name="mine")(jnp.concatenate(inputs, -1))


class Encoder(nn.Module):
    size: int = 5

    @nn.compact
    def __call__(self, parts):
        return nn.Dense(self.size, name="mine")(parts["vector"])


class Dynamics(nn.Module):
    stochastic: int

    def setup(self):
        self.mine, self.posterior = nn.Dense(self.stochastic), nn.Dense(self.stochastic)

    @nn.nowrap
    def start(self, batch=()):
        return Latent.zeros(self.stochastic, 0, batch)

    def __call__(self, action, embedding):
        start = self.start(action.shape[:-1])
        return self.correct(self.transition(start, action, 0), embedding, 0)

    def transition(self, state, action, noise):
        mean = self.mine(jnp.concatenate([state.sample, action], -1))
        return Latent(mean, jnp.ones_like(mean), mean + noise, state.belief)

    def correct(self, prior, embedding, noise):
        mean = prior.mean + self.posterior(embedding)
        return prior._replace(mean=mean, sample=mean + noise)


@pytest.mark.parametrize(
    ("preset", "settings", "count"),
    [
        ("td3", {"actor": Linear, "critic": Linear, "encoder": Encoder}, 3 + 3),
        ("uvf", {"critic": Linear}, 2),
        ("hiro", {"low.actor": Linear, "high.encoder": Encoder}, 1 + 3),
        ("hiro-plan", {"high.critic": Linear}, 2),
        ("ppo", {"actor": Linear, "critic": Linear, "encoder": Encoder}, 3),
        ("planet", {"model.encoder": Encoder, "model.dynamics": Dynamics}, 2),
    ],
)
def test_a_user_s_modules_are_the_ones_that_train(preset, settings, count):
    names = [name for name, _ in named_leaves(tiny(preset, Reach, settings).shapes().learner)]
    own = [x for x in names if x.endswith("mine.kernel") and "target" not in x and "optim" not in x]
    assert len(own) == count


class TooWide(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(7)(x)


class BatchOnly(Linear):
    def __call__(self, x):
        return super().__call__(x.reshape(len(x), -1))


class Drops(Linear):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.Dropout(0.5, deterministic=False)(x))


class KeepsStatistics(Linear):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.BatchNorm(use_running_average=True)(x))


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("td3", {"actor": TooWide}, r"actor must map \(x \[..., 6\]\) -> \[..., 2\].* gives \[7\]"),
        ("hiro", {"high.critic": TooWide}, r"high.critic must map \(x .*, action \[..., 2\]\)"),
        ("td3", {"actor": BatchOnly}, "For leading axes"),
        ("ppo", {"actor": Drops}, "no random draws"),
        ("td3", {"actor": KeepsStatistics}, "only params, but has .'batch_stats'"),
        ("td3", {"actor": "flax.linen:Dense"}, "built with only outputs"),
        ("td3", {"encoder": "builtins:object"}, "must name a flax.linen.Module"),
        ("planet", {"model.dynamics": Encoder}, "model.dynamics must map start"),
        ("planet", {"model.dynamics": "rsm"}, "dynamics must be in"),
    ],
)
def test_a_module_that_does_not_fit_is_refused_with_its_signature(preset, settings, cause):
    with pytest.raises(UsageError, match=cause):
        build(preset, Reach, {"agent": settings})


def test_the_perceptron_normalises_before_its_activation():
    x = np.array([1.0, -2, 3])
    network = MLP(1, (4,), activation="tanh", layer_norm=True)
    params = jitted(network.init, KEY, x)
    hidden = x @ params["params"]["Dense_0"]["kernel"]
    hidden = np.tanh((hidden - hidden.mean()) / hidden.std())
    expected = hidden @ params["params"]["Dense_1"]["kernel"]
    np.testing.assert_allclose(jitted(network.apply, params, x), expected, rtol=1e-4)


class Lamp(JaxEnv):
    """The best action is the side on which the image is lit, times the sign in the vector."""

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (16, 16, 1), np.uint8), sign=box(1))
    action_space, max_episode_steps = box(1, 1), 1

    def reset(self, key):
        side, sign = state = jax.random.rademacher(key, (2,), jnp.float32)
        lit = (jnp.arange(16) >= 8) == (side > 0)
        camera = jnp.broadcast_to(jnp.uint8(255 * lit)[:, None], (16, 16, 1))
        return state, {"camera": camera, "sign": sign[None]}

    def step(self, state, action, key):
        return state, Outcome(self.reset(key)[1], state.prod() * action[0], terminated=True)


SEEING = {"warmup_steps": 50, "update_every": 50}
LEVEL = {"hidden": [16], "embedding": 4, "width": 0.1, "batch_size": 16, "capacity": 1000}


@pytest.mark.slow
def test_td3_learns_from_an_image_and_a_vector_together():
    settings = {
        "agent": SEEING | LEVEL | {"critic_lr": 3e-3, "noise": 0.5, "saturation_weight": 0.01}
    }
    assert trained("td3", Lamp, 1000, settings)[2]["return_mean"] > 0.8  # Either alone gives 0.


def test_both_of_hiro_s_levels_convolve():
    settings = {"goal_space": "learned", "subgoal_range": 1, "curiosity.weight": 1}
    learner = tiny("hiro", Lamp, settings).shapes().learner
    for actor in (learner.low.actor_critic.actor, learner.high.actor_critic.actor):
        assert any("Conv_2" in name for name, _ in named_leaves(actor))
    assert learner.replay.transitions.items.step.obs["camera"].dtype == np.uint8
    assert tiny("hiro", Lamp).agent.low_level.goals.size == 1  # By default, that is the vector.


@pytest.mark.slow
def test_a_module_and_an_optimiser_are_stored_for_a_resume(tmp_path, no_pictures):
    own = {"actor": Linear, "actor_optimizer.id": "optax:lion", "warmup_steps": 0, "capacity": 200}
    settings = {"agent": own, "eval.episodes": 0}
    for name, steps in (("whole", 200), ("split", 100)):
        jaxrl_hier.train("td3", tmp_path / name, env=Reach, steps=steps, settings=settings)
    jaxrl_hier.train("td3", tmp_path / "split", steps=200)
    whole, split = (jaxrl_hier.load_policy(tmp_path / x).params.actor for x in ("whole", "split"))
    np.testing.assert_array_equal(*(x["params"]["mine"]["kernel"] for x in (whole, split)))
