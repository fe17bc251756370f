"""Settings of the flat off-policy agents."""

import dataclasses

from jaxrl_hier._errors import require, require_fraction, require_non_negative, require_positive
from jaxrl_hier.agents._common.bonus import BonusConfig
from jaxrl_hier.agents._off_policy.config import LearnerConfig
from jaxrl_hier.agents._off_policy.preprocessing import PreprocessingConfig
from jaxrl_hier.agents._off_policy.schedule import ScheduleConfig
from jaxrl_hier.core import Reference
from jaxrl_hier.hierarchy._hindsight import Strategy


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlatConfig(LearnerConfig, PreprocessingConfig, ScheduleConfig):
    """Settings that the one-level agents share."""

    hidden: tuple[int, ...] = (128, 128)
    """The hidden layers of the actor and the critics have these widths."""
    actor_lr: float = 1e-3
    """The actor is trained with this learning rate."""
    capacity: int = 1_000_000
    """The replay buffer holds this many transitions."""
    n_step: int = 1
    """A TD target sums the rewards of this many transitions, or fewer at an episode's end."""
    hindsight: float = 0.0
    """This fraction of each batch gets a goal that was achieved, and the reward under that goal
    (hindsight experience replay)."""
    hindsight_goals: Strategy = "future"
    """Hindsight takes a goal achieved in the `future` of the same episode, at its `final` step, or
    at a `random` step of any episode."""
    hindsight_horizon: int = 150
    """A `future` goal is one achieved within this many transitions."""
    motion_boost: float = 0.0
    """With hindsight, a transition is drawn up to 1 + this many times as often if the achieved goal
    moves in the rest of its episode. That helps where the goal is an object's position."""
    data_fraction: float = 0.5
    """With `--data`, this fraction of each batch comes from the dataset."""

    def __post_init__(self) -> None:
        LearnerConfig.__post_init__(self)
        ScheduleConfig.__post_init__(self)
        require_positive(self, "n_step", "hindsight_horizon")
        require_fraction(self, "hindsight", "data_fraction")
        require_non_negative(self, "motion_boost")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(FlatConfig):
    """Settings of the flat TD3 agent."""

    motion_rebate: float = 0.0
    """With hindsight, this fraction of a negative reward is waived in a step in which the achieved
    goal moves. That draws the agent to an object. A task with other costs gets no rebate."""
    motion_episodes: float = 100.0
    """`motion_boost` and `motion_rebate` fade to nothing while the achieved goal moves for the
    length of this many episodes. From then on the agent learns the task's own values."""
    random_shift: int = 0
    """With `convolutions`, each image of a batch is moved at random by up to this many pixels."""
    store_frames_once: bool = False
    """The replay is a `FrameBuffer`, if the observation has images. It needs far less memory."""
    curiosity: BonusConfig | None = None
    """Add a curiosity bonus to the task's reward. Giving any of its settings, such as
    curiosity.weight, turns it on. `train ppo-curiosity --help` lists them."""
    curiosity_steps: int | None = None
    """The bonus keeps its weight for this many steps, and fades to nothing over as many again. With
    None it stays, and so does its pull away from the task's best policy."""

    def __post_init__(self) -> None:
        FlatConfig.__post_init__(self)
        require_fraction(self, "motion_rebate")
        require_positive(self, "motion_episodes", "curiosity_steps")
        require_non_negative(self, "random_shift")
        require(self.convolutions or not self.random_shift, "random_shift needs convolutions")

    @property
    def reads_goal_functions(self) -> bool:
        """A new run then stores what the task's `compute_reward` reads of each step's info."""
        return bool(self.hindsight)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(TD3Config):
    """Settings of the flat SAC agent. The presets also set its pace and its learning rates."""

    algorithm: Reference = "sac"
    """The learner trains by `td3`, by `sac`, or by the `Algorithm` that your function returns."""
    critic_hidden: tuple[int, ...] | None = (256,)
    """The hidden layers of the critics have these widths. None takes `hidden`."""
    critic_blocks: int = 1
    """Each critic has this many normalised residual blocks after its hidden layers."""
    layer_norm: bool = True
    """Normalise each hidden layer of the actor and the critics."""
    noise: float | tuple[float, ...] = 0.0
    """Noise of this standard deviation, in half-widths of the action box, is added to the action
    that the policy draws."""
    huber_delta: float | None = None
    """The critic's loss turns from square to linear at this error. None keeps it square."""
    store_frames_once: bool = True
    """The replay is a `FrameBuffer`, if the observation has images. It needs far less memory."""
