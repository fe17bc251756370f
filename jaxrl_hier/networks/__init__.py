"""Flax networks."""

from jaxrl_hier.networks._conv import Conv
from jaxrl_hier.networks._head import Head, point_prediction
from jaxrl_hier.networks._images import (
    ImageDecoder,
    ImageEncoder,
    preprocess_pixels,
    restore_pixels,
)
from jaxrl_hier.networks._mlp import MLP, VectorEncoder

__all__ = [
    "MLP",
    "Conv",
    "Head",
    "ImageDecoder",
    "ImageEncoder",
    "VectorEncoder",
    "point_prediction",
    "preprocess_pixels",
    "restore_pixels",
]
