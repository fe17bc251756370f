"""Flax networks."""

from jaxrl_hier.networks._mlp import MLP

__all__ = ["MLP"]
