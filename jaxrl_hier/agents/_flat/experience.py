"""What the agents on a task's own reward do with their experience: store, normalise and relabel."""

import functools
from collections.abc import Mapping

import jax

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
        self.spec, self._shift = spec, config.random_shift
        self.preprocessor = Preprocessor(spec, config)
        self.hindsight = None
        if config.hindsight:
            self.hindsight = Hindsight(
                spec, normalize=config.normalize, rebate=config.motion_rebate
            )
        self.context_sizes = self.preprocessor.goal_sizes * (2 if self.hindsight else 1)
        self.updates = UpdateSchedule(config, spec)
        self.bonus = replay_bonus(config.curiosity, spec, self.preprocessor, self.updates)
        signals = spec.signals if config.hindsight else ()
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
        window = self.replay.sample(_stored(learner), data, key, count, length)
        factor = window.signals.pop(EPISODIC_FACTOR, 1.0)
        steps = self.hindsight.relabel(window) if self.hindsight else window.items
        reward = self.preprocessor.normalize_reward(learner.stats, steps.reward)
        if with_bonus and self.bonus and learner.bonus:
            reward += factor * self.bonus.reward(learner.bonus, steps)
        return steps._replace(reward=reward), window.mask

    def record(self, learner: PyTree, steps: Step) -> tuple[PyTree, Metrics]:
        transitions = self.preprocessor.transitions(steps)
        bonus, scored = with_episodic_factors(self.bonus, learner.bonus, steps, transitions)
        learner = learner._replace(bonus=bonus)
        replay, episodes, signals = self.replay.add(_stored(learner), transitions, scored)
        stats = self._update_stats(learner.stats, steps)
        learner = learner._replace(stats=stats, replay=replay, episodes=episodes, signals=signals)
        return learner, self.hindsight.metrics(steps) if self.hindsight else {}

    def prepare_data(self, steps: Step) -> Stored:
        """Return a dataset in the form of the replay. Its steps earn no episodic bonus."""
        steps = steps._replace(info=steps.info | {EPISODIC_FACTOR: 0 * steps.reward})
        return self.replay.holding(self.preprocessor.transitions(steps), steps)

    def measure_data(self, learner: PyTree, steps: Step) -> PyTree:
        """Merge a dataset into the statistics. Its steps do not count toward the warm-up."""
        stats = self._update_stats(learner.stats, steps)
        return learner._replace(stats=stats._replace(steps=learner.stats.steps))

    def replay_steps(self, learner: PyTree) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        signals = learner.signals.contents() if learner.signals else {}
        signals.pop(EPISODIC_FACTOR, None)
        return episodes_in_order(learner.replay.contents(), self.spec, learner.episodes, signals)

    def diagnose(self, row: Mapping[str, float]) -> list[str]:
        return self.hindsight.diagnose(row) if self.hindsight else []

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

    def _update_stats(self, stats: NormStats, steps: Step) -> NormStats:
        stats = self.preprocessor.update_stats(stats, steps)
        return self.hindsight.update_stats(stats, steps) if self.hindsight else stats


def _stored(learner: PyTree) -> Stored:
    return Stored(learner.replay, learner.episodes, learner.signals)
