"""Latent dynamics, and the objectives that train them. Only `RSSM` knows of Flax."""

from jaxrl_hier.world_model._divergence import (
    Divergence,
    GlobalPrior,
    MeanMatching,
    divergence,
    gaussian_kl,
    global_prior,
    mean_matching,
)
from jaxrl_hier.world_model._latent import Latent, LatentStep, filter_states, imagine
from jaxrl_hier.world_model._likelihood import L2, Likelihood
from jaxrl_hier.world_model._objective import Batch, Filtered, Objective, masked_mean, total_loss
from jaxrl_hier.world_model._overshooting import Overshooting, overshooting
from jaxrl_hier.world_model._rssm import RSSM
from jaxrl_hier.world_model._value import Value, lambda_returns

__all__ = [
    "L2",
    "RSSM",
    "Batch",
    "Divergence",
    "Filtered",
    "GlobalPrior",
    "Latent",
    "LatentStep",
    "Likelihood",
    "MeanMatching",
    "Objective",
    "Overshooting",
    "Value",
    "divergence",
    "filter_states",
    "gaussian_kl",
    "global_prior",
    "imagine",
    "lambda_returns",
    "masked_mean",
    "mean_matching",
    "overshooting",
    "total_loss",
]
