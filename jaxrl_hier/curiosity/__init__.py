"""Bonuses for exploration: forward models, RND, NovelD and E3B, behind one protocol."""

from jaxrl_hier.curiosity._bonus import Curiosity
from jaxrl_hier.curiosity._choice import make_bonus
from jaxrl_hier.curiosity._config import CuriosityConfig
from jaxrl_hier.curiosity._e3b import E3B, e3b_step
from jaxrl_hier.curiosity._elliptical import (
    EllipticalBonus,
    FeatureCovariance,
    Rarity,
    elliptical_bonus,
)
from jaxrl_hier.curiosity._first_visit import FirstVisit, Visited, observation_hash
from jaxrl_hier.curiosity._learned import CuriosityState
from jaxrl_hier.curiosity._losses import action_code, disagreement, forward_error, standard_kl
from jaxrl_hier.curiosity._networks import ResidualMLP, UNet
from jaxrl_hier.curiosity._protocol import (
    Bonus,
    Product,
    ProductState,
    episodic_factors,
    is_episodic,
)
from jaxrl_hier.curiosity._rnd import RND, NovelD, noveld_bonus, rnd_novelty

__all__ = [
    "E3B",
    "RND",
    "Bonus",
    "Curiosity",
    "CuriosityConfig",
    "CuriosityState",
    "EllipticalBonus",
    "FeatureCovariance",
    "FirstVisit",
    "NovelD",
    "Product",
    "ProductState",
    "Rarity",
    "ResidualMLP",
    "UNet",
    "Visited",
    "action_code",
    "disagreement",
    "e3b_step",
    "elliptical_bonus",
    "episodic_factors",
    "forward_error",
    "is_episodic",
    "make_bonus",
    "noveld_bonus",
    "observation_hash",
    "rnd_novelty",
    "standard_kl",
]
