"""What the agents on a task's own reward do with their experience: store, normalise and relabel."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.agents._common.bonus import EPISODIC_FACTOR
from jaxrl_hier.agents._flat.config import TD3Config
from jaxrl_hier.agents._flat.hindsight import Hindsight
from jaxrl_hier.agents._flat.replay import FlatReplay, Stored
from jaxrl_hier.agents._off_policy.bonus import replay_bonus, with_episodic_factors
from jaxrl_hier.agents._off_policy.preprocessing import NetworkInputs, NormStats, Preprocessor
from jaxrl_hier.agents._off_policy.replay_steps import episodes_in_order
from jaxrl_hier.agents._off_policy.schedule import UpdateSchedule
from jaxrl_hier.core import EnvSpec, Metrics, PyTree, Step, Transition, key_for
from jaxrl_hier.world_model import augment, draw_offsets


class Experience:
    """The replay, statistics, hindsight and curiosity of a learner that has the fields of `init`.

    On a goal environment, the networks' inputs have a context of `context_sizes`.
    """

    def __init__(self, spec: EnvSpec, config: TD3Config, *, keeps_episodes: bool = False) -> None:
        self.spec, self._shift, self._curiosity_steps = (
            spec,
            config.random_shift,
            config.curiosity_steps,
        )
        self.preprocessor = Preprocessor(spec, config)
        self.hindsight = Hindsight(spec, config) if config.hindsight else None
        self.context_sizes = self.preprocessor.goal_sizes * (2 if self.hindsight else 1)
        self.updates = UpdateSchedule(config, spec)
        self.bonus = replay_bonus(config.curiosity, spec, self.preprocessor, self.updates)
        signals = self.hindsight.signals if self.hindsight else ()
        self.replay = FlatReplay(
            config,
            spec,
            functools.partial(self.preprocessor.part, name="achieved_goal"),
            signals=(*signals, EPISODIC_FACTOR)
            if self.bonus and self.bonus.is_episodic
            else signals,
            keeps_episodes=keeps_episodes,
            frames_once=config.store_frames_once,
        )

    def init(self, key: jax.Array) -> dict[str, PyTree]:
        """Return a new learner's empty replay, its statistics and any curiosity bonus."""
        replay, episodes, signals = self.replay.init(self.preprocessor.example_transition())
        return {
            "stats": self.preprocessor.init_stats(),
            "replay": replay,
            "bonus": self.bonus.init(key_for(key, "curiosity")) if self.bonus else None,
            "episodes": episodes,
            "signals": signals,
            "hindsight": self.hindsight.init() if self.hindsight else None,
        }

    def sample_windows(
        self,
        learner: PyTree,
        key: jax.Array,
        count: int,
        length: int,
        data: Stored | None = None,
        *,
        with_bonus: bool = True,
    ) -> tuple[Transition, jax.Array]:
        """Draw consecutive transitions `[length, count]`, and the mask of the real ones.

        Some are relabelled in hindsight. Rewards are normalised, and include any curiosity bonus.
        """
        guidance = self.hindsight.guidance(learner.hindsight) if self.hindsight else 1.0
        window = self.replay.sample(_stored(learner), data, key, count, length, guidance)
        factor = window.signals.pop(EPISODIC_FACTOR, 1.0)
        steps = window.items
        if self.hindsight:
            steps = self.hindsight.relabel(learner.hindsight, window)
        reward = self.preprocessor.normalize_reward(learner.stats, steps.reward)
        if with_bonus and self.bonus and learner.bonus:
            reward += (
                self.curiosity_share(learner.stats)
                * factor
                * self.bonus.reward(learner.bonus, steps)
            )
        return steps._replace(reward=reward), window.mask

    def curiosity_share(self, stats: NormStats) -> ArrayLike:
        """Return the share of its weight that the bonus still has."""
        steps = self._curiosity_steps
        return 1.0 if steps is None else jnp.clip(2 - stats.steps / steps, 0, 1)

    def record(self, learner: PyTree, steps: Step) -> tuple[PyTree, Metrics]:
        transitions = self.preprocessor.transitions(steps)
        steps = self.hindsight.with_rest(steps) if self.hindsight else steps
        bonus, scored = with_episodic_factors(self.bonus, learner.bonus, steps, transitions)
        learner = learner._replace(bonus=bonus)
        replay, episodes, signals = self.replay.add(_stored(learner), transitions, scored)
        learner = self._measure(learner, steps)
        learner = learner._replace(replay=replay, episodes=episodes, signals=signals)
        if not self.hindsight:
            return learner, {}
        state = self.hindsight.note_motion(learner.hindsight, learner.stats, steps)
        return learner._replace(hindsight=state), self.hindsight.metrics(state, steps)

    def prepare_data(self, steps: Step) -> Stored:
        """Return a dataset in the form of the replay. Its steps earn no episodic bonus."""
        steps = steps._replace(info=steps.info | {EPISODIC_FACTOR: 0 * steps.reward})
        steps = self.hindsight.with_rest(steps) if self.hindsight else steps
        return self.replay.holding(self.preprocessor.transitions(steps), steps)

    def measure_data(self, learner: PyTree, steps: Step) -> PyTree:
        """Merge a dataset into the statistics. Its steps do not count toward the warm-up."""
        measured = self._measure(learner, steps)
        return measured._replace(stats=measured.stats._replace(steps=learner.stats.steps))

    def replay_steps(self, learner: PyTree) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        signals = learner.signals.contents() if learner.signals else {}
        signals = {name: x for name, x in signals.items() if name in self.spec.info_names}
        return episodes_in_order(learner.replay.contents(), self.spec, learner.episodes, signals)

    def inputs(self, stats: NormStats, obs: PyTree) -> NetworkInputs:
        """Return what the networks read of observations with any leading axes."""
        inputs = self.preprocessor.inputs(stats, obs)
        if not self.hindsight:
            return inputs
        return inputs._replace(context=self.hindsight.goal_inputs(stats, obs))

    def shifted(self, steps: Transition, key: jax.Array, *, together: bool = False) -> Transition:
        """Move the images of transitions between `inputs` by any `random_shift`.

        Each stack has its own offset, unless the steps of a window `[n, B]` move `together`.
        """
        if not self._shift:
            return steps

        def moved(inputs: NetworkInputs, key: jax.Array) -> NetworkInputs:
            offsets = draw_offsets(key, steps.reward.shape, pad=self._shift, per_frame=not together)
            move = functools.partial(augment, offsets=offsets, kind="edge", pad=self._shift)
            return inputs._replace(images=jax.tree.map(move, inputs.images))

        first = key_for(key, "shift")
        second = first if together else key_for(key, "next shift")
        return steps._replace(obs=moved(steps.obs, first), next_obs=moved(steps.next_obs, second))

    def _measure(self, learner: PyTree, steps: Step) -> PyTree:
        stats = self.preprocessor.update_stats(learner.stats, steps)
        if not self.hindsight:
            return learner._replace(stats=stats)
        return learner._replace(
            stats=self.hindsight.update_stats(stats, steps),
            hindsight=self.hindsight.note_endings(learner.hindsight, steps),
        )


def _stored(learner: PyTree) -> Stored:
    return Stored(learner.replay, learner.episodes, learner.signals)
