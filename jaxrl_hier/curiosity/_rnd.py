"""Random network distillation, and NovelD, which rewards a rise in its novelty."""

import chex
import jax
import jax.numpy as jnp
from gymnasium import Space

from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._batches import for_device, map_chunks
from jaxrl_hier.core._observations import Moments
from jaxrl_hier.curiosity._config import CuriosityConfig
from jaxrl_hier.curiosity._first_visit import FirstVisit
from jaxrl_hier.curiosity._learned import DEFAULTS, CuriosityState, LearnedBonus
from jaxrl_hier.networks import ObservationEncoder

_INPUT_LIMIT = 5.0


def rnd_novelty(predicted: jax.Array, target: jax.Array) -> jax.Array:
    r"""Return RND's novelty `[...]`, for the outputs `[..., D]` of two networks.

    $$N(s) = \| f(s) - \operatorname{sg}(f_0(s)) \|^2$$

    The target $f_0$ is random and fixed, and passes no gradient. $N$ is both the predictor's loss
    and the bonus (Burda et al. 2019, arXiv:1810.12894, section 2.2).
    """
    chex.assert_equal_shape([predicted, target])
    return ((predicted - jax.lax.stop_gradient(target)) ** 2).sum(-1)


def noveld_bonus(novelty: jax.Array, next_novelty: jax.Array, *, scale: float = 0.5) -> jax.Array:
    r"""Return the rise `[...]` in novelty over a step, for novelties `[...]`.

    $$\max(N(s') - \text{scale} \cdot N(s), 0)$$

    NovelD (Zhang et al., NeurIPS 2021) gives this reward only on an episode's first visit to $s'$,
    which `FirstVisit` detects.
    """
    chex.assert_equal_shape([novelty, next_novelty])
    return jnp.maximum(next_novelty - scale * novelty, 0)


class RND(LearnedBonus):
    """A `Bonus` of the next observation's `rnd_novelty`, which fades wherever the agent goes."""

    def __init__(
        self, observation_space: Space, action_space: Space, config: CuriosityConfig = DEFAULTS
    ) -> None:
        super().__init__(observation_space, action_space, config)
        self._network = ObservationEncoder(config.size, (config.hidden_size,) * 2, config.width)
        self._freeze(fixed=("target",), learned=("predictor",))

    def init(self, key: jax.Array) -> CuriosityState:
        moments = self._normalizer.init()
        inputs = self._inputs(moments, self._example_rows()[0])
        keys = dict(zip(("target", "predictor"), jax.random.split(key), strict=True))
        params = {name: self._network.init(key, inputs) for name, key in keys.items()}
        return CuriosityState(params, moments, self._optimizer.init(params))

    def novelty(self, state: CuriosityState, obs: PyTree) -> jax.Array:
        """Return the `rnd_novelty` `[...]` of observations with any leading axes."""
        (rows,), leading = self._rows(obs)
        return map_chunks(
            lambda obs: self._novelty(state.params, state.moments, obs),
            rows,
            for_device(self.config.chunk_size),
        ).reshape(leading)

    def reward(
        self, state: CuriosityState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        return self.novelty(state, next_obs)

    def update(
        self, state: CuriosityState, obs: PyTree, action: PyTree, next_obs: PyTree, key: jax.Array
    ) -> tuple[CuriosityState, Metrics]:
        """Take `epochs` passes over the next observations, on their novelty."""
        state = self.observe(state, obs)
        (rows,), _ = self._rows(next_obs)

        def loss(params: PyTree, _: jax.Array, obs: PyTree) -> tuple[jax.Array, Metrics]:
            novelty = self._novelty(params, state.moments, obs).mean()
            return novelty, {"novelty": novelty}

        return self._fit(state, loss, rows, key)

    def _novelty(self, params: PyTree, moments: Moments, obs: PyTree) -> jax.Array:
        inputs = self._inputs(moments, obs)
        outputs: PyTree = {name: self._network.apply(own, inputs) for name, own in params.items()}
        return rnd_novelty(outputs["predictor"], outputs["target"])

    def _inputs(self, moments: Moments, obs: PyTree) -> dict[str, jax.Array]:
        parts = self._normalizer(moments, obs).items()
        return {name: x.clip(-_INPUT_LIMIT, _INPUT_LIMIT) for name, x in parts}


class NovelD(RND):
    """An episodic `Bonus`: the `noveld_bonus`, times that of `FirstVisit`."""

    def __init__(
        self, observation_space: Space, action_space: Space, config: CuriosityConfig = DEFAULTS
    ) -> None:
        super().__init__(observation_space, action_space, config)
        first_visit = FirstVisit(observation_space, action_space, config)
        self.begin, self.visit = first_visit.begin, first_visit.visit

    def reward(
        self, state: CuriosityState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        novelties = self.novelty(state, obs), self.novelty(state, next_obs)
        return noveld_bonus(*novelties, scale=self.config.noveld_scale)
