"""What the methods read from a graph."""

import numpy as np
import pytest

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.optional import OptionalPasses
from edgeq.quantizer.tflite.float_graph import TFLiteGraph
from edgeq.quantizer.tflite.model import TFLiteModel
from tests.tiny_models import weights


@pytest.mark.parametrize(("axis", "is_pool"), [(1, True), (2, False)])
def test_a_mean_over_the_channels_is_no_pool_though_the_sizes_agree(axis, is_pool):
    net = GraphBuilder()
    mean = net.add("MEAN", [net.input("x", (1, 16, 16)), np.int32([axis])], (1, 16), "ReducerOptions")
    model = net.model(y=net.dense(mean, weights(np.random.default_rng(0), 8, 16), None))
    network = TFLiteGraph.of(TFLiteModel(model), OptionalPasses()).network
    assert bool(network.pool_before(network.nodes[-1])) == is_pool
