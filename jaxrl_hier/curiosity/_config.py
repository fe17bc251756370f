"""Settings of curiosity."""

import dataclasses
from typing import Literal, get_args

from jaxrl_hier._errors import require, require_non_negative, require_positive, require_unused

FeatureKind = Literal["random", "inverse", "vae", "vae_nonspherical", "pixels"]
BonusKind = Literal["error", "disagreement", "constant"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CuriosityConfig:
    """Settings of a curiosity bonus."""

    bonus: BonusKind = "error"
    """The forward model's error, the disagreement of several, or a constant 1 as a control."""
    members: int = 5
    """Forward models, for disagreement."""
    features: FeatureKind = "random"
    """The space in which they predict: random, inverse, vae, vae_nonspherical or pixels. pixels is
    the observation itself, and if that is one image, the forward model is a U-Net."""
    size: int = 32
    """Dimensions of the feature space, or of the U-Net's middle."""
    layer_norm: bool = False
    """Standardise each vector of random or inverse features."""
    own_encoder: bool = False
    """The forward model reads the observation through an encoder that it trains, not features."""
    hidden_size: int = 64
    """Width of all hidden layers but convolutions."""
    blocks: int = 1
    """Residual blocks in the forward model."""
    width: float = 0.25
    """Multiplies the channels of convolutions."""
    moment_steps: int = 1_000
    """Observations after which their normalisation is frozen, so that features stay put."""
    epochs: int = 2
    """Passes over the transitions of each update."""
    batch_size: int = 256
    """Transitions in each gradient step, adjusted to split an update's evenly."""
    chunk_size: int = 256
    """Transitions that pass through a network at once. It bounds memory."""
    lr: float = 1e-3
    """Adam's step size."""
    max_gradient_norm: float | None = 10.0
    """The features' gradient and the forward model's are each scaled down to this norm."""

    def __post_init__(self) -> None:
        require_positive(self, "size", "hidden_size", "width", "epochs", "batch_size", "chunk_size")
        require_positive(self, "lr", "max_gradient_norm")
        require_non_negative(self, "blocks", "moment_steps")
        for name, kinds in (("features", get_args(FeatureKind)), ("bonus", get_args(BonusKind))):
            given = getattr(self, name)
            require(given in kinds, f"{name} must be one of {kinds}, got {given!r}")
        require(self.members >= 2, f"members must be 2 or more, got {self.members}")
        require_unused(self, "members", unless=self.bonus == "disagreement", needs="disagreement")
        require(
            not self.layer_norm or self.features in ("random", "inverse"),
            f"layer_norm is for random or inverse features, not {self.features}",
        )
        require(
            not (self.own_encoder and self.features == "pixels"),
            "own_encoder is for learned or random features, not pixels",
        )
