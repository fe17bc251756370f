"""Flax networks."""

from jaxrl_hier.networks._conv import Conv
from jaxrl_hier.networks._fourier import fourier_features, fourier_frequencies
from jaxrl_hier.networks._grids import GridEncoder
from jaxrl_hier.networks._head import Head, point_prediction
from jaxrl_hier.networks._images import (
    ImageDecoder,
    ImageEncoder,
    preprocess_pixels,
    restore_pixels,
)
from jaxrl_hier.networks._keypoints import (
    KeypointDecoder,
    KeypointEncoder,
    concentration,
    heatmaps,
    spatial_softmax,
)
from jaxrl_hier.networks._mlp import MLP, GatedMLP, VectorEncoder
from jaxrl_hier.networks._observations import ActorCritic, ObservationEncoder
from jaxrl_hier.networks._patches import PatchDecoder, PatchEncoder
from jaxrl_hier.networks._points import PointDecoder, PointEncoder
from jaxrl_hier.networks._recurrent import GRU

__all__ = [
    "GRU",
    "MLP",
    "ActorCritic",
    "Conv",
    "GatedMLP",
    "GridEncoder",
    "Head",
    "ImageDecoder",
    "ImageEncoder",
    "KeypointDecoder",
    "KeypointEncoder",
    "ObservationEncoder",
    "PatchDecoder",
    "PatchEncoder",
    "PointDecoder",
    "PointEncoder",
    "VectorEncoder",
    "concentration",
    "fourier_features",
    "fourier_frequencies",
    "heatmaps",
    "point_prediction",
    "preprocess_pixels",
    "restore_pixels",
    "spatial_softmax",
]
