"""The made-up layers that TFLite's part of the CPU's profile is measured on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.costs import INTEGERS, WIDE_INTEGERS
from edgeq.quantizer.layer import Layer
from edgeq.quantizer.tflite.lowering.selftest import plainly_lowered
from edgeq.runtime.cpu_profile import Measure, time_ratio

DEPTHWISE = 0  # in place of a layer's count of outputs
# The side and the channels of the input, and then each layer's outputs, window and stride.
Stack = tuple[int, int, list[tuple[int, int, int]]]
GREY_STEM: Stack = (96, 1, [(32, 3, 2)])
STEM: Stack = (96, 3, [(32, 3, 2)])
THIN: Stack = (96, 3, [(8, 3, 2), (DEPTHWISE, 3, 1), (16, 1, 1), (DEPTHWISE, 3, 2), (32, 1, 1)])
WIDE: Stack = (12, 64, [(64, 3, 1)])
POINTWISE: Stack = (12, 128, [(128, 1, 1), (128, 1, 1)])
DEPTHWISE_ONLY: Stack = (24, 64, [(DEPTHWISE, 3, 1)])

# By the most channels that they read. Integer kernels take 8 or more at once, and rescale every output.
FLOAT_FIRST_LAYERS = {
    1: "a float first layer on one channel, against int8",
    3: "a float first layer on colours, against int8",
    16: "float thin first layers, against int8",
}
FLOAT_DEPTHWISE = "float depthwise layers, against dynamic"
DYNAMIC_4_BITS = "dynamic 4-bit dense layers, against int8 activations"


def as_dense(form: str) -> str:
    return f"{form} 1×1 convolutions as dense layers"


def _call(stack: Stack, form: str, is_dense: bool) -> Callable[[], object]:
    side, channels, layers = stack
    shape = (1, side, side, channels)
    net, rng = GraphBuilder(), np.random.default_rng(0)
    x = net.input("x", shape)
    # The last layer does next to nothing. It stands for the int8 ones that would follow.
    for outputs, window, stride in (*layers, (1, 1, side)):
        sizes = (outputs or 1, window, window, x.shape[-1])
        weights = rng.normal(0, 0.1, sizes).astype(np.float32)
        bias = np.zeros(outputs or x.shape[-1], np.float32)
        x = net.conv(x, weights, bias, stride, "relu", depthwise=outputs == DEPTHWISE)
    weights_type, activations = form.split("/")
    plan = [*[Layer(weights_type, activations)] * len(layers), Layer("int8", "int8")]
    session = plainly_lowered(net.model(y=x), plan, lambda tensor: (-1.0, 2.0), is_dense)
    return partial(session.invoke, [rng.uniform(-1, 2, shape).astype(np.float32)])


def _trait(stack: Stack, form: str, simpler: str, dense: tuple[bool, bool] = (False, False)) -> Measure:
    return lambda: time_ratio(_call(stack, form, dense[0]), _call(stack, simpler, dense[1]))


INT8, FLOAT = "int8/int8", "int8/float"
TRAITS = {
    INTEGERS: _trait(WIDE, INT8, FLOAT),
    WIDE_INTEGERS: _trait(WIDE, "int8/int16", FLOAT),
    FLOAT_FIRST_LAYERS[1]: _trait(GREY_STEM, FLOAT, INT8),
    FLOAT_FIRST_LAYERS[3]: _trait(STEM, FLOAT, INT8),
    FLOAT_FIRST_LAYERS[16]: _trait(THIN, FLOAT, INT8),
    FLOAT_DEPTHWISE: _trait(DEPTHWISE_ONLY, FLOAT, "int8/dynamic"),
    DYNAMIC_4_BITS: _trait(POINTWISE, "int4/dynamic", "int4/int8", dense=(True, True)),
    **{
        as_dense(form): _trait(POINTWISE, form, form, dense=(True, False))
        for form in (INT8, "int8/dynamic", "int8/int16", "int4/int8", "int4/dynamic")
    },
}
