"""Settings of curiosity."""

import dataclasses
from typing import Annotated, Any, Literal

from jaxrl_hier._errors import require, require_unused
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Bound,
    Checked,
    Depth,
    Horizon,
    Interval,
    NonNegative,
    Positive,
    Size,
)
from jaxrl_hier._settings.references import is_reference
from jaxrl_hier.core import OptimizerConfig, Reference

FeatureKind = Literal["random", "inverse", "vae", "vae_nonspherical", "pixels"]
FORWARD_KINDS = ("error", "disagreement", "constant")
_KINDS = (*FORWARD_KINDS, "rnd", "noveld", "e3b", "first_visit")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CuriosityConfig(Checked):
    """Settings of a curiosity bonus."""

    bonus: Reference = "error"
    """The bonus is a forward model's `error`, the `disagreement` of several, `constant` as a
    control, `rnd`, `noveld`, `e3b`, `first_visit`, or a class of your own as file.py:name."""
    times: Reference | None = None
    """The bonus is multiplied by this second one, as in `e3b` times `rnd`."""
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    """A bonus of your own is built with the two spaces and these keyword arguments."""
    ridge: Positive = 0.1
    """This is E3B's λ. The smaller it is, the less two features must differ to count as new."""
    noveld_scale: NonNegative = 0.5
    """NovelD subtracts this multiple of the last observation's novelty from the next one's."""
    remembered: Size = 1024
    """A test for first visits remembers this many distinct observations of an episode."""
    members: Annotated[int, Bound(2, 1_000)] = 5
    """The disagreement is measured among this many forward models."""
    features: FeatureKind = "random"
    """The forward model predicts features of this kind. `pixels` is the observation itself, and if
    that is one image, the forward model is a U-Net."""
    size: Size = 32
    """The feature space, or the U-Net's middle, has this many dimensions."""
    layer_norm: bool = False
    """Standardise each vector of random or inverse features."""
    own_encoder: bool = False
    """The forward model reads the observation through an encoder that it trains, not features."""
    hidden_size: Size = 64
    """All hidden layers but convolutions have this width."""
    blocks: Depth = 1
    """The forward model has this many residual blocks."""
    width: Positive = 0.25
    """The channels of every convolution are multiplied by this factor."""
    moment_steps: Annotated[int, Bound(0, 10_000_000)] = 1_000
    """The normalisation is frozen after this many observations, so features do not drift."""
    epochs: Horizon = 2
    """Each update takes this many passes over its transitions."""
    batch_size: BatchSize = 256
    """A minibatch has about this many transitions, adjusted to split an update's evenly."""
    chunk_size: Interval = 256
    """At most this many transitions pass through a network at once, which bounds the memory. An
    accelerator takes 32 times as many."""
    lr: Positive = 1e-3
    """The bonus's networks are trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the bonus's networks."""
    max_gradient_norm: Positive | None = 10.0
    """Each network's gradient is scaled down to this norm."""

    def __post_init__(self) -> None:
        super().__post_init__()
        kinds = {"bonus": self.bonus} | ({} if self.times is None else {"times": self.times})
        for name, kind in kinds.items():
            require(
                kind in _KINDS or callable(kind) or is_reference(kind),
                f"{name} must be one of {_KINDS} or file.py:name, got {kind!r}",
            )
        is_own = any(kind not in _KINDS for kind in kinds.values())
        require(is_own or not self.kwargs, "kwargs has no effect without a bonus of your own")
        has_model = any(kind in FORWARD_KINDS for kind in kinds.values())
        of_model = "features", "layer_norm", "own_encoder", "blocks"
        require_unused(self, *of_model, unless=has_model, needs="a forward model's bonus")
        require_unused(
            self, "members", unless="disagreement" in kinds.values(), needs="disagreement"
        )
        require(
            not self.layer_norm or self.features in ("random", "inverse"),
            f"layer_norm is for random or inverse features, not {self.features}",
        )
        require(
            not (self.own_encoder and self.features == "pixels"),
            "own_encoder is for learned or random features, not pixels",
        )
