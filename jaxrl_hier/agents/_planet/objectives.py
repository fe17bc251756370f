"""The terms of PlaNet's loss and of a plan's score."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl_hier import planning, world_model
from jaxrl_hier._settings.nested import Settings, merge
from jaxrl_hier.core._terms import Terms


@dataclasses.dataclass(frozen=True, kw_only=True)
class TermsWithDefaults(Terms):
    """A section of PlaNet's settings, some of whose entries are there unless they are changed."""

    defaults: Settings
    prefix: str = "agent."

    def completed(self, entries: Settings) -> Settings:
        return super().completed(merge(self.defaults, entries))


OBJECTIVES = TermsWithDefaults(
    "objectives",
    "loss",
    {
        "divergence": world_model.Divergence,
        "global_prior": world_model.GlobalPrior,
        "overshooting": world_model.Overshooting,
        "latent_prior": world_model.LatentPrior,
        "embedding_l2": world_model.EmbeddingL2,
        "cpc": world_model.CPC,
        "inverse": world_model.Inverse,
        "l2": world_model.L2,
        "ranking": world_model.Ranking,
    },
    defaults={"divergence": {"free_nats": 1.0}},
)
PLAN_OBJECTIVES = TermsWithDefaults(
    "plan_objectives",
    "score",
    {
        "return": planning.Return,
        "disagreement": planning.Disagreement,
        "command": planning.Command,
        "driving": planning.Driving,
    },
    defaults={"return": {}},
    scales=("scale", "greedy_scale"),
)


def needing(need: str, terms: Mapping[str, Any]) -> list[str]:
    """Return the names of the plan objectives that declare this among their `needs`."""
    return [name for name, term in terms.items() if need in getattr(term, "needs", ())]


def active(entries: Settings, *, greedy: bool = False) -> dict[str, float]:
    """Return the scales that are not 0. A `greedy_scale` replaces the scale in greedy episodes."""
    overrides = {name: own.get("greedy_scale") if greedy else None for name, own in entries.items()}
    scales = {name: entries[name]["scale"] if x is None else x for name, x in overrides.items()}
    return {name: scale for name, scale in scales.items() if scale}
