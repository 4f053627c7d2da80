"""What ONNX Runtime's kernels can do with a layer, and on which grids they take its weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgeq.kernels.linear import Floats
from edgeq.kernels.scheme import Scheme
from edgeq.quantizer.float_graph import plain_scheme
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.onnx.sites import ATTENTION, Site
from edgeq.quantizer.onnx.writer import halved
from edgeq.quantizer.recipe import Recipe

OUTLIER_OVER_PEAKS, OUTLIER_OVER_MEDIAN, MOST_OUTLYING_INPUTS = 4, 64, 8


def scheme_for(layer: Layer) -> Scheme:
    """Scales are short, so that float16 holds them. Only the 4-bit kernel can take zero points."""
    scheme = replace(plain_scheme(layer), short_scales=True)
    return replace(scheme, signed=False, symmetric=False) if has_zero_points(layer) else scheme


def has_zero_points(layer: Layer) -> bool:
    return layer.weights == "int4" and not layer.is_symmetric


def has_signed_weights(recipe: Recipe, site: Site) -> bool:
    """A tied matrix keeps all 8 bits for its table."""
    return recipe.signed_weights and not (site.is_tied and recipe.reduce_range)


def outlying_inputs(matrix: Floats) -> NDArray[np.intp]:
    """The inputs of the few huge weights that transformers learn, which would take their output's codes."""
    sizes = np.abs(matrix)
    limit = np.maximum(
        OUTLIER_OVER_PEAKS * np.median(sizes.max(1)), OUTLIER_OVER_MEDIAN * np.median(sizes, 1)
    )
    excess = (sizes / np.maximum(limit, 1e-30)[:, None]).max(0)
    inputs = np.argsort(-excess, kind="stable")[:MOST_OUTLYING_INPUTS]
    return np.asarray(inputs[excess[inputs] > 1])


def supported(site: Site, layer: Layer) -> Layer:
    """The nearest form that the site's operator has."""
    if not site.weights:
        join = Layer(activations="int8", calibrator=layer.calibrator, scheme=layer.scheme, why=layer.why)
        return join if layer.activations == "int8" else Layer(why=layer.why)
    if layer.weights == "int4" and site.is_tied:
        layer = replace(layer, weights="int8", why="it shares its weights with a table")
    if layer.weights == "int4" and not (site.kind in ("MatMul", "Gemm") and site.has_matrix):
        layer = replace(layer, weights="int8", why="only dense layers have a 4-bit kernel")
    if layer.weights == "float16" and not all(np.isfinite(halved(w)).all() for w in site.weights.values()):
        layer = replace(layer, weights="float32", why="its weights are too large for float16")
    if not layer.has_integer_weights:
        return Layer(layer.weights, why=layer.why)
    if layer.weights == "int4":
        layer = replace(layer, granularity="group")
    elif layer.granularity != "tensor":
        layer = replace(layer, granularity="channel")
    if site.has_matrix and site.kind != ATTENTION:
        return layer
    is_hybrid = (site.kind == "LSTM" or site.has_matrix) and layer.activations in ("int8", "dynamic")
    return replace(layer, activations="dynamic" if is_hybrid else "float")
