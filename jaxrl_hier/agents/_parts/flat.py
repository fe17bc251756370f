"""The settings that SAC, TD3 and `value-plan` share, and the parts that are built from them."""

import dataclasses
import functools
from typing import Any

from jaxrl_hier._settings.bounds import Count, Fraction, Positive, Steps
from jaxrl_hier.agents._parts.actor_critic_config import ActorAndCriticsConfig
from jaxrl_hier.agents._parts.bonus import BonusConfig, IntrinsicReward
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.agents._parts.hindsight import Hindsight
from jaxrl_hier.agents._parts.pace import Pace, PaceConfig
from jaxrl_hier.agents._parts.preprocessing import PreprocessingConfig, Preprocessor
from jaxrl_hier.agents._parts.replay import FlatReplay, ReplayConfig
from jaxrl_hier.core import EnvSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlatConfig(ActorAndCriticsConfig, ReplayConfig, PreprocessingConfig, PaceConfig):
    """Settings of a one-level agent that learns from the task's own reward."""

    motion_rebate: Fraction = 0.0
    """With hindsight, this fraction of a negative reward is waived in a step in which the achieved
    goal moves. That draws the agent to an object. A task with other costs gets no rebate."""
    motion_episodes: Positive = 100.0
    """`motion_boost` and `motion_rebate` fade to nothing while the achieved goal moves for the
    length of this many episodes. From then on the agent learns the task's own values."""
    random_shift: Count = 0
    """Each image of a batch is moved at random by up to this many pixels."""
    store_frames_once: bool = False
    """The replay is a `FrameBuffer`, if the observation has images. It needs far less memory."""
    curiosity: BonusConfig | None = None
    """Add a curiosity bonus to the task's reward. Giving any of its settings, such as
    curiosity.weight, turns it on. `train ppo-curiosity --help` lists them."""
    curiosity_steps: Steps | None = None
    """The bonus keeps its weight for this many steps, and fades to nothing over as many again. With
    None it stays, and so does its pull away from the task's best policy."""

    @property
    def reads_goal_functions(self) -> bool:
        """A new run then stores what the task's `compute_reward` reads of each step's info."""
        return bool(self.hindsight)


def fitted_settings(config: FlatConfig) -> dict[str, Any]:
    """Return what a one-level agent changes to learn from data alone, apart from its losses."""
    aids = {"motion_boost": 0.0, "motion_rebate": 0.0} if config.hindsight else {}
    pace = {"warmup_steps": 0, "update_every": 250, "capacity": 2_000}
    return {"data_fraction": 1.0, "curiosity": None, **pace, **aids}


def make_parts(
    config: FlatConfig, spec: EnvSpec, pace: Pace, *, keeps_episodes: bool = False
) -> tuple[Preprocessor, IntrinsicReward, FlatReplay]:
    """Return what normalises an agent's steps, what adds a bonus to them, and what stores them."""
    hindsight = None
    if config.hindsight:
        hindsight = Hindsight(
            spec,
            rebate=config.motion_rebate,
            fade_episodes=config.motion_episodes,
            horizon=config.hindsight_horizon,
        )
    preprocessor = Preprocessor(config, spec, hindsight)
    bonus = IntrinsicReward(config.curiosity, spec, pace, preprocessor, config.curiosity_steps)
    replay = FlatReplay(
        config,
        spec,
        pace,
        functools.partial(preprocessor.part, name="achieved_goal"),
        hindsight=hindsight,
        keeps_factors=bonus.is_episodic,
        keeps_episodes=keeps_episodes,
        frames_once=config.store_frames_once,
        packs_grids=preprocessor.has_grids,
    )
    return preprocessor, bonus, replay


def unused_by_parts(
    config: FlatConfig, preprocessor: Preprocessor, bonus: IntrinsicReward, replay: FlatReplay
) -> Unused:
    has_aids = config.hindsight and (config.motion_boost or config.motion_rebate)
    return {
        **preprocessor.unused(),
        **bonus.unused(),
        **replay.unused(),
        **unused("motion_rebate", unless=config.hindsight, needs="hindsight"),
        **unused("motion_episodes", unless=has_aids, needs="hindsight with a boost or a rebate"),
        **unused("random_shift", unless=preprocessor.has_images, needs="convolutions on an image"),
        **unused("store_frames_once", unless=replay.has_images, needs="an image"),
        **unused("curiosity_steps", unless=config.curiosity, needs="curiosity"),
    }
