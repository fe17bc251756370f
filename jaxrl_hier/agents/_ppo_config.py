"""Settings of the PPO agent. The defaults are those of the `ppo` preset."""

import dataclasses

from jaxrl_hier._errors import require, require_fraction, require_non_negative, require_positive
from jaxrl_hier.actor_critic import PPOUpdateConfig
from jaxrl_hier.agents._bonus import BonusConfig
from jaxrl_hier.networks._mlp import Activation


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(PPOUpdateConfig):
    """Settings of the PPO agent."""

    rollout_steps: int = 128
    """Steps that each copy takes between two updates."""
    discount: float = 0.99
    """Discount for each step."""
    lam: float = 0.9
    """λ of generalised advantage estimation."""
    hidden: tuple[int, ...] = (64, 64)
    """Widths of the hidden layers of the actor and the critic."""
    activation: Activation = "tanh"
    """Of those layers."""
    shared: bool = False
    """The actor and the critic use the same hidden layers. They always share convolutions."""
    embedding: int = 128
    """Size of the images' embedding."""
    width: float = 0.5
    """Multiplies the channels of convolutions."""
    output_length: float = 0.01
    """Size of the first weights of the policy's outputs. A small one starts near uniform."""
    initial_std: float = 0.6
    """For continuous actions, in half-widths of the box. It is learned, and ignores the state."""
    squash: bool = False
    """Squash continuous actions with tanh. Otherwise the environment gets them clipped."""
    warmup_steps: int = 0
    """Steps, rounded up to rollouts, that only measure observations. Their choices are uniform."""
    freeze_moments: bool = False
    """Keep the observations' normalisation as the warm-up leaves it."""
    normalize_rewards: bool = True
    """Divide each stream of rewards by the deviation of its running discounted sum."""
    clip_rewards: bool = False
    """Clip the task's rewards to ±1."""
    task_weight: float = 1.0
    """Of the task's reward. 0 learns from curiosity alone."""
    episodic: bool = True
    """The task's returns stop where an episode ends. Otherwise they run on through the reset."""
    episodic_bonus: bool = False
    """The bonus's returns stop there too, which pays the agent for staying alive."""
    mix_rewards: bool = False
    """Add the weighted rewards before normalising, as one stream that follows `episodic`.
    Otherwise each has its own value, and the weights apply to the advantages."""
    surprised_by_resets: bool = False
    """At an episode's end, curiosity takes the next episode's first observation as the outcome."""
    curiosity: BonusConfig | None = None
    """A bonus beside the task's reward. Giving any of its settings, such as curiosity.weight, turns
    it on. `train ppo-curiosity --help` lists them."""

    def __post_init__(self) -> None:
        PPOUpdateConfig.__post_init__(self)
        require_positive(self, "rollout_steps", "hidden", "embedding", "width", "output_length")
        require_positive(self, "initial_std")
        require_non_negative(self, "warmup_steps", "task_weight")
        require_fraction(self, "discount", "lam")
        require(
            self._weights, "task_weight and curiosity.weight are both 0, so nothing is rewarded"
        )
        require(self.warmup_steps or not self.freeze_moments, "freeze_moments needs warmup_steps")
        require(
            not (self.mix_rewards and self.episodic_bonus),
            "mix_rewards makes one stream, so set episodic in place of episodic_bonus",
        )
        require(
            self.discount < 1 or all(self._streams.values()),
            "returns that run on through resets need a discount below 1",
        )

    @property
    def _weights(self) -> dict[str, float]:
        """The weights of the "task" and the "bonus", if they are not 0."""
        both = {"task": self.task_weight, "bonus": self.curiosity.weight if self.curiosity else 0}
        return {name: weight for name, weight in both.items() if weight}

    @property
    def _streams(self) -> dict[str, bool]:
        """Each stream of rewards that has a value, and whether its returns are episodic."""
        if self.mix_rewards:
            return {"mixed": self.episodic}
        both = {"task": self.episodic, "bonus": self.episodic_bonus}
        return {name: both[name] for name in self._weights}
