"""An ensemble that predicts what a whole segment under one subgoal leads to."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl_hier._settings.bounds import BatchSize, Checked, Few, Positive, Rate, Widths
from jaxrl_hier.agents._parts.descent import Descent
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.core import Metrics, OptimizerConfig, PyTree, RunningStats, Transition, index
from jaxrl_hier.hierarchy import Context
from jaxrl_hier.networks import VectorEncoder, fourier_features
from jaxrl_hier.planning import Prediction


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentModelConfig(Checked):
    """Settings of the model of whole segments."""

    members: Few = 3
    """This many networks predict where a segment ends, each from minibatches of its own."""
    hidden: Widths = (64, 64)
    """The hidden layers of the members and of the reward's network have these widths."""
    batch_size: BatchSize = 128
    """Each member takes this many segments in a gradient step."""
    lr: Positive = 2e-3
    """The model is trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the model."""
    updates_per_step: Rate = 0.2
    """The model takes this many gradient steps for each decision."""


class HighLevelObs(NamedTuple):
    """An observation as the high level sees it, real or imagined, with any leading axes."""

    state: jax.Array
    """This is the normalised state, followed by the position in units of the subgoal range."""
    goal: Context


class SegmentNetworks(NamedTuple):
    members: PyTree
    reward: PyTree


class SegmentModelParams(NamedTuple):
    networks: SegmentNetworks
    displacement: RunningStats
    """These are the statistics of recent changes of `HighLevelObs.state` over a segment."""
    frequencies: jax.Array
    """These give the position's Fourier features, and are not trained."""


class SegmentModelState(NamedTuple):
    params: SegmentModelParams
    optimizer: optax.OptState


class SegmentModel:
    """Members map (s, g) to s' - s and the chance to go on. One network maps (s, s', goal) to r.

    The reward does not depend on the subgoal g, so it holds whatever the low level does.
    """

    def __init__(
        self, config: SegmentModelConfig, example: HighLevelObs, goal_size: int, pace: Pace
    ) -> None:
        self._config, self._example, self._goal_size = config, example, goal_size
        self._member = VectorEncoder(config.hidden, example.state.size + 1)
        self._reward = VectorEncoder(config.hidden, 1)
        self._descent = Descent.of(config.optimizer, config.lr, config.updates_per_step, pace)

    def init(self, key: jax.Array, frequencies: jax.Array) -> SegmentModelState:
        keys, obs = jax.random.split(key, 1 + self._config.members), self._example
        x = self._member_input(frequencies, obs, jnp.zeros(self._goal_size))
        networks = SegmentNetworks(
            members=jax.vmap(self._member.init, (0, None))(keys[1:], x),
            reward=self._reward.init(keys[0], self._reward_input(obs, obs)),
        )
        params = SegmentModelParams(networks, RunningStats.init(obs.state.shape), frequencies)
        return SegmentModelState(params, self._descent.optimizer.init(networks))

    def position(self, obs: HighLevelObs) -> jax.Array:
        return obs.state[..., -self._goal_size :]

    def typical_displacement(self, params: SegmentModelParams) -> jax.Array:
        """Return the RMS change of the position over a segment, `[D]`."""
        return params.displacement.rms[-self._goal_size :]

    def inputs(self, frequencies: jax.Array, obs: HighLevelObs) -> NetworkInputs:
        """Return the state, with the position's Fourier features and the goal as its context."""
        features = fourier_features(self.position(obs), frequencies)
        return NetworkInputs(obs.state[..., : -self._goal_size], (features, *obs.goal))

    def predict(
        self, params: SegmentModelParams, obs: HighLevelObs, subgoal: jax.Array
    ) -> Prediction:
        """Return the members' mean, and their standard deviation in typical displacements."""
        x = self._member_input(params.frequencies, obs, subgoal)
        output: PyTree = jax.vmap(self._member.apply, (0, None))(params.networks.members, x)
        change, logit = output[..., :-1], output[..., -1]
        return Prediction(
            next_obs=obs._replace(state=obs.state + params.displacement.rms * change.mean(0)),
            continues=jax.nn.sigmoid(logit).mean(0),
            disagreement=change[..., -self._goal_size :].std(0).mean(-1),
        )

    def reward(
        self, params: SegmentModelParams, obs: HighLevelObs, next_obs: HighLevelObs
    ) -> jax.Array:
        """Return the mean normalised reward for each step of a segment."""
        x = self._reward_input(obs, next_obs)
        output: PyTree = self._reward.apply(params.networks.reward, x)
        return output[..., 0]

    def loss(self, params: SegmentModelParams, batch: Transition) -> tuple[jax.Array, Metrics]:
        """Return the sum of the three losses on segments `[members, B]`, and each by name."""
        x = self._member_input(params.frequencies, batch.obs, batch.action)
        output: PyTree = jax.vmap(self._member.apply)(params.networks.members, x)
        unit = params.displacement.rms
        change = (batch.next_obs.state - batch.obs.state) / jnp.where(unit > 0, unit, 1)
        first = index(batch, 0)
        losses = {
            "state_mse": (output[..., :-1] - change) ** 2,
            "reward_mse": (self.reward(params, first.obs, first.next_obs) - first.reward) ** 2,
            "continues_loss": optax.sigmoid_binary_cross_entropy(output[..., -1], batch.continues),
        }
        metrics = jax.tree.map(jnp.mean, losses)
        return optax.tree.sum(metrics), metrics

    def update(
        self,
        state: SegmentModelState,
        sample: Callable[[jax.Array, int], Transition],
        key: jax.Array,
    ) -> tuple[SegmentModelState, Metrics]:
        """Take one rollout's gradient steps, on segments from `sample(key, count)`."""
        shape = self._config.members, self._config.batch_size
        networks, displacement, frequencies = state.params

        def loss(
            networks: SegmentNetworks, displacement: RunningStats, batch: Transition
        ) -> PyTree:
            displacement = displacement.recent(batch.next_obs.state - batch.obs.state, batches=100)
            batch = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), batch)
            total, metrics = self.loss(
                SegmentModelParams(networks, displacement, frequencies), batch
            )
            return total, displacement, metrics

        def draw(key: jax.Array) -> Transition:
            return sample(key, shape[0] * shape[1])

        networks, opt_state, displacement, metrics = self._descent.run(
            loss, networks, state.optimizer, displacement, draw, key, ahead=10
        )
        params = SegmentModelParams(networks, displacement, frequencies)
        return SegmentModelState(params, opt_state), metrics

    def _member_input(
        self, frequencies: jax.Array, obs: HighLevelObs, subgoal: jax.Array
    ) -> jax.Array:
        inputs = self.inputs(frequencies, obs)
        return jnp.concatenate([inputs.state, inputs.context[0], subgoal], -1)

    def _reward_input(self, obs: HighLevelObs, next_obs: HighLevelObs) -> jax.Array:
        states = (x.state[..., : -self._goal_size] for x in (obs, next_obs))
        return jnp.concatenate([*states, *obs.goal], -1)
