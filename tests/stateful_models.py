"""A model that keeps state between calls."""

import numpy as np

from edgeq.formats.tflite.graph import Graph, Model, Operator, Tensor, constant


def running_sum_of_features():
    """With a layer in front that is worth quantizing."""
    (graph,) = running_sum().graphs
    row = Tensor("row", "float32", (1, 512))
    weights = constant(np.random.default_rng(0).normal(size=(4, 512)).astype(np.float32))
    features = Operator("FULLY_CONNECTED", (row, weights, None), graph.inputs, "FullyConnectedOptions")
    return Model((Graph((features, *graph.operators), (row,), graph.outputs),))


def running_sum(start=0):
    """A plain recurrent layer that adds each input to its state, and `start` more."""
    x, y = (Tensor(name, "float32", (1, 4)) for name in "xy")
    state = Tensor("state", "float32", (1, 4), is_variable=True)
    same, bias = np.eye(4, dtype=np.float32), np.full(4, start, np.float32)
    layer = Operator(
        "RNN", (x, constant(same), constant(same.copy()), constant(bias), state), (y,), "RNNOptions"
    )
    return Model((Graph((layer,), (x,), (y,)),))
