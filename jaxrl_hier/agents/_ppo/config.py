"""Settings of the PPO agent."""

import dataclasses

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    Count,
    Fraction,
    Interval,
    NonNegative,
    Positive,
    Size,
    StepsOrZero,
    Widths,
)
from jaxrl_hier.actor_critic import PPOUpdateConfig, RewardStream
from jaxrl_hier.agents._parts.bonus import BonusConfig
from jaxrl_hier.core import Reference
from jaxrl_hier.networks._image_layers import ImageLayers
from jaxrl_hier.networks._mlp import Activation


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(PPOUpdateConfig):
    """Settings of PPO. The defaults are those of preset `ppo`."""

    # With the clip alone, a policy that has learned its task still collapses now and then.
    kl_weight: NonNegative = 1.0
    rollout_steps: Interval = 128
    """Each environment takes this many steps between two updates."""
    discount: Fraction = 0.99
    """Future rewards are discounted by this factor for each step."""
    lam: Fraction = 0.9
    """This is the λ of generalised advantage estimation (GAE)."""
    hidden: Widths = (64, 64)
    """The hidden layers of the actor and the critic have these widths."""
    activation: Activation = "tanh"
    """The hidden layers of the actor and the critic have this activation."""
    layer_norm: bool = False
    """Normalise each hidden layer of the actor and the critic."""
    memory: Count = 0
    """A GRU of this size, before the hidden layers, remembers the episode so far. 0 has none."""
    sequence_length: Size = 64
    """With `memory`, gradients flow back through sequences of this many steps. It should outlast
    what must be remembered, and divide `rollout_steps`."""
    encoder: Reference | None = None
    """This Flax module maps the dict of the observation's parts to features for both networks."""
    actor: Reference | None = None
    """This Flax module `features -> [..., outputs]` gives the policy's parameters."""
    critic: Reference | None = None
    """This Flax module `features -> [..., outputs]` gives a value for each stream of rewards."""
    shared: bool = False
    """The actor and the critic use the same hidden layers. They always share convolutions."""
    convolutions: bool = True
    """Encode the observation's images and grids with convolutions. Otherwise they are flattened."""
    grids: bool = True
    """Small grids of bits or codes pass a convolution. Otherwise only images do."""
    embedding: Size = 128
    """The images, and each grid, are embedded in this many features."""
    width: Positive = 0.5
    """The channels of every convolution are multiplied by this factor."""
    image_layers: ImageLayers = "standard"
    """Images pass DQN's `standard` convolutions, cheaper ones that start with `patches`, or the
    cheapest, which find `points`."""
    policy_init_scale: Positive = 0.01
    """The weights of each policy output start with this norm. A small one starts near uniform."""
    initial_std: Positive = 0.6
    """Continuous actions start with this standard deviation, in half-widths of the action box."""
    state_dependent_std: bool = False
    """The actor gives the standard deviation of continuous actions for each state."""
    temperature: Positive = 1.0
    """The logits of discrete actions are divided by this, in acting and in learning."""
    squash: bool = False
    """Squash continuous actions with tanh. Otherwise the environment gets them clipped."""
    warmup_steps: StepsOrZero = 0
    """This many steps, rounded up to rollouts, are random and only measure the observations."""
    freeze_moments: bool = False
    """Keep the observations' normalisation as the warm-up leaves it."""
    normalize_rewards: bool = True
    """Divide each stream of rewards by the standard deviation of its running discounted sum."""
    clip_rewards: bool = False
    """Clip the task's rewards to ±1."""
    task_weight: NonNegative = 1.0
    """The task's reward has this weight. With 0, the agent learns from curiosity alone."""
    episodic: bool = True
    """The task's returns stop where an episode ends. Otherwise they run on through the reset."""
    episodic_bonus: bool = False
    """The bonus's returns stop where an episode ends, which rewards the agent for staying alive."""
    mix_rewards: bool = False
    """Add the weighted rewards before normalising, as one stream that follows `episodic`.
    Otherwise each has its own value, and the weights apply to the advantages."""
    surprised_by_resets: bool = False
    """At an episode's end, curiosity takes the next episode's first observation as the outcome."""
    curiosity: BonusConfig | None = None
    """Add a curiosity bonus beside the task's reward. Giving any of its settings, such as
    curiosity.weight, turns it on. `train ppo-curiosity --help` lists them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.shared and (self.actor or self.critic)),
            "your own actor and critic share only an encoder, so set shared to false",
        )
        require(
            not self.memory
            or self.rollout_steps % min(self.sequence_length, self.rollout_steps) == 0,
            f"sequence_length must divide rollout_steps, which is {self.rollout_steps}",
        )
        streams = reward_streams(self).values()
        require(
            any(stream.sources for stream in streams),
            "task_weight and curiosity.weight are both 0, so nothing is rewarded",
        )
        require(self.warmup_steps or not self.freeze_moments, "freeze_moments needs warmup_steps")
        require(
            not (self.mix_rewards and self.episodic_bonus),
            "mix_rewards makes one stream, so set episodic in place of episodic_bonus",
        )
        require(
            self.discount < 1 or all(stream.episodic for stream in streams),
            "returns that run on through resets need a discount below 1",
        )


def reward_streams(config: PPOConfig) -> dict[str, RewardStream]:
    """Return the streams for which the critic has a value. A reward of weight 0 has none."""
    both = {"task": config.task_weight, "bonus": config.curiosity.weight if config.curiosity else 0}
    weights = {name: weight for name, weight in both.items() if weight}
    if config.mix_rewards:
        return {"mixed": RewardStream(weights, episodic=config.episodic)}
    episodic = {"task": config.episodic, "bonus": config.episodic_bonus}
    return {name: RewardStream({name: 1}, w, episodic[name]) for name, w in weights.items()}
