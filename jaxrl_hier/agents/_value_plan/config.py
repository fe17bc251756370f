"""Settings of the agent that plans with a value."""

import dataclasses

from jaxrl_hier._errors import require, require_fraction, require_non_negative, require_positive
from jaxrl_hier.agents._flat.config import SACConfig
from jaxrl_hier.core import OptimizerConfig, Reference
from jaxrl_hier.networks._mlp import Activation


@dataclasses.dataclass(frozen=True, kw_only=True)
class LatentModelConfig:
    """Settings of the model, which predicts the next features, the reward and any end."""

    hidden: tuple[int, ...] = (192, 192)
    """The model's hidden layers have these widths. Each is normalised."""
    activation: Activation = "silu"
    """The model's hidden layers have this activation."""
    network: Reference | None = None
    """This Flax module `(x, action) -> [..., outputs]` replaces the model's layers. Its outputs are
    the features' change, then the reward's `bins`, and then the log-odds of going on."""
    horizon: int = 2
    """The model learns to predict this many decisions ahead, from its own predictions."""
    decay: float = 0.5
    """Each of those decisions weighs this much in the loss, relative to the one before."""
    batch_size: int = 64
    """Each gradient step takes this many windows."""
    updates_per_step: float = 1.0
    """The model takes this many gradient steps for each decision."""
    lr: float = 1e-3
    """The model, and any encoder, is trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the model."""
    reward_weight: float = 0.3
    """The reward's loss has this weight, where that of the next features has 1."""
    continues_weight: float = 1.0
    """The loss of predicting an end has this weight."""
    bins: int = 41
    """The reward is predicted as a two-hot value on this many bins."""
    limit: float = 5.0
    """The bins reach this far in the symlog of the normalised reward. 5 is a reward of ±147."""

    def __post_init__(self) -> None:
        require(self.hidden, "hidden needs at least one width")
        require_positive(self, "hidden", "horizon", "batch_size", "updates_per_step", "lr")
        require_positive(self, "reward_weight", "continues_weight", "limit")
        require_fraction(self, "decay")
        require(self.bins >= 2, f"bins must be 2 or more, got {self.bins}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """Settings of the search, which starts from the actor and ends in the critics."""

    horizon: int = 3
    """A plan has this many decisions."""
    iterations: int = 2
    """The search scores and refits this many times. With 0, the actor acts alone."""
    candidates: int = 48
    """Each iteration draws this many plans."""
    policy_candidates: int = 16
    """This many of the actor's rollouts join them. Their mean and spread start the search."""
    elites: int = 8
    """The next candidates are fitted to this many of the best."""
    min_std: float = 0.1
    """The candidates' standard deviation is at least this, in half-widths of the action box."""
    temperature: float | None = None
    """Weigh the elites by softmax(score / temperature), as MPPI does. None weighs them alike."""

    def __post_init__(self) -> None:
        require_positive(self, "horizon", "candidates", "policy_candidates", "elites")
        require_positive(self, "temperature")
        require_non_negative(self, "iterations", "min_std")
        count = self.candidates + self.policy_candidates
        require(self.elites <= count, f"elites must be at most the {count} candidates")


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeypointConfig:
    """Settings of the autoencoder that finds keypoints in each frame."""

    count: int = 16
    """A frame has this many points."""
    channels: int = 16
    """The encoder's and the decoder's layers have this many channels."""
    concentration_weight: float = 0.3
    """This weighs the penalty on maps that rest on few cells, whose points move in jumps."""
    batch_size: int = 16
    """Each gradient step takes this many frames."""
    updates_per_step: float = 0.25
    """The autoencoder takes this many gradient steps for each decision."""
    lr: float = 2e-3
    """The autoencoder is trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the autoencoder."""
    tau: float = 0.01
    """Points are found by an average of the encoder, which moves this far toward it at each
    gradient step."""
    refreshed_per_step: float = 12.0
    """The points of the replay's frames are stored. For each decision, this many of the frames are
    encoded again, in turn."""

    def __post_init__(self) -> None:
        require_positive(self, "count", "channels", "batch_size", "updates_per_step", "lr")
        require_positive(self, "tau", "refreshed_per_step")
        require_fraction(self, "tau")
        require_non_negative(self, "concentration_weight")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValuePlanConfig(SACConfig):
    """Settings of the agent that plans with a value. Any encoder is trained by the model alone."""

    model: LatentModelConfig = LatentModelConfig()
    """The model predicts the next features, the reward and any end."""
    planner: SearchConfig = SearchConfig()
    """CEM searches over sequences of actions."""
    imagined_fraction: float = 0.0
    """This fraction of the critics' batch is imagined: the actor's steps in the model, from real
    states."""
    keypoints: KeypointConfig | None = None
    """With `convolutions`, see each image as keypoints and their movements, in place of an encoder
    that the model trains. Giving any of its settings, such as keypoints.count, turns it on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keypoints:
            require(self.convolutions, "keypoints needs convolutions")
            require(self.store_frames_once, "keypoints needs store_frames_once")
            for name in ("encoder", "random_shift"):
                require(not getattr(self, name), f"{name} needs keypoints to be null")
        require_fraction(self, "imagined_fraction")
