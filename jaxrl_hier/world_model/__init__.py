"""Latent dynamics, and the objectives that train them. The functions know nothing of Flax.

In shapes, T is time, H an imagined horizon, B the batch, and A, E and S the sizes of an action, an
embedding and a stochastic state. A mask is false for padding.
"""

from jaxrl_hier.world_model._augmentation import augment, draw_offsets
from jaxrl_hier.world_model._consistency import (
    LatentPrediction,
    consistency_loss,
    latent_model_loss,
)
from jaxrl_hier.world_model._contrastive import info_nce
from jaxrl_hier.world_model._cpc import CPC, cpc, cpc_negatives, cpc_penalty
from jaxrl_hier.world_model._divergence import (
    Divergence,
    GlobalPrior,
    MeanMatching,
    gaussian_kl,
    global_prior,
    kl_loss,
    mean_matching,
)
from jaxrl_hier.world_model._ensemble import bootstrap_loss, ensemble_spread
from jaxrl_hier.world_model._imagination import draw_windows, imagine_policy
from jaxrl_hier.world_model._inverse import Inverse, action_contrast
from jaxrl_hier.world_model._latent import Latent, LatentStep, filter_states, imagine
from jaxrl_hier.world_model._likelihood import L2, Likelihood
from jaxrl_hier.world_model._model import WorldModel, WorldModelParams, world_model_loss
from jaxrl_hier.world_model._objective import Batch, Filtered, Objective, masked_mean, total_loss
from jaxrl_hier.world_model._overshooting import Overshooting, overshooting
from jaxrl_hier.world_model._ranking import (
    Ranking,
    RewardItems,
    all_pairs_hinge,
    draw_pairs,
    pairwise_hinge,
    reward_items,
    sampled_hinge,
)
from jaxrl_hier.world_model._regularisers import (
    EmbeddingL2,
    LatentPrior,
    embedding_l2,
    latent_prior,
)
from jaxrl_hier.world_model._rssm import RSSM
from jaxrl_hier.world_model._transitions import chunk_transitions
from jaxrl_hier.world_model._unit_vectors import find_unit_vectors, keep_unit_vectors
from jaxrl_hier.world_model._value import Value, lambda_returns

__all__ = [
    "CPC",
    "L2",
    "RSSM",
    "Batch",
    "Divergence",
    "EmbeddingL2",
    "Filtered",
    "GlobalPrior",
    "Inverse",
    "Latent",
    "LatentPrediction",
    "LatentPrior",
    "LatentStep",
    "Likelihood",
    "MeanMatching",
    "Objective",
    "Overshooting",
    "Ranking",
    "RewardItems",
    "Value",
    "WorldModel",
    "WorldModelParams",
    "action_contrast",
    "all_pairs_hinge",
    "augment",
    "bootstrap_loss",
    "chunk_transitions",
    "consistency_loss",
    "cpc",
    "cpc_negatives",
    "cpc_penalty",
    "draw_offsets",
    "draw_pairs",
    "draw_windows",
    "embedding_l2",
    "ensemble_spread",
    "filter_states",
    "find_unit_vectors",
    "gaussian_kl",
    "global_prior",
    "imagine",
    "imagine_policy",
    "info_nce",
    "keep_unit_vectors",
    "kl_loss",
    "lambda_returns",
    "latent_model_loss",
    "latent_prior",
    "masked_mean",
    "mean_matching",
    "overshooting",
    "pairwise_hinge",
    "reward_items",
    "sampled_hinge",
    "total_loss",
    "world_model_loss",
]
