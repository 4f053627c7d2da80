"""The made-up layers that ONNX Runtime's part of the CPU's profile is measured on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from edgeq.quantizer.costs import INTEGERS
from edgeq.runtime.cpu_profile import Measure, time_ratio
from edgeq.runtime.onnx import OnnxSession

SIGNED_WEIGHTS = "signed weights at all 8 bits, against unsigned"
LEAKY_AS_SUM = "an int8 LeakyRelu as a sum, against a table"

INPUT_SHAPE, WEIGHTS_SHAPE = (1, 128, 48, 48), (128, 128, 1, 1)
HEADER = """<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]>
layer (TYPE[1,128,48,48] x) => (TYPE[1,128,48,48] y)
<float one = {1}, float step = {1e5}, uint8 zero = {0}>"""
CONVOLUTION = "y = QLinearConv(x, one, zero, w, one, middle, step, zero)"


def _call(body: str, type: str = "uint8", **constants: NDArray[Any]) -> Callable[[], list[NDArray[Any]]]:
    """Every code of the input is the largest, so a kernel whose sums saturate shows it."""
    model = onnx.parser.parse_model(f"{HEADER.replace('TYPE', type)} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    session = OnnxSession(model.SerializeToString())
    return partial(session.run, [np.full(INPUT_SHAPE, 255, session.inputs[0].dtype)])


def _convolution(code: int, is_signed: bool) -> Callable[[], list[NDArray[Any]]]:
    middle = np.array(0, np.int8) if is_signed else np.array(128, np.uint8)
    return _call(CONVOLUTION, w=np.full(WEIGHTS_SHAPE, middle + code), middle=middle)


def _signed_weights() -> float | None:
    """They are faster, but at 8 bits their sums saturate on an x86 CPU without VNNI."""
    signed, unsigned = _convolution(127, True), _convolution(127, False)
    return time_ratio(signed, unsigned) if np.array_equal(signed(), unsigned()) else None


def _integers() -> float:
    in_float = _call("y = Conv(x, w)", "float", w=np.ones(WEIGHTS_SHAPE, np.float32))
    return time_ratio(_convolution(1, True), in_float)


def _leaky_as_sum() -> float:
    as_sum = "r = Clip(x, zero)  y = com.microsoft.QLinearAdd(x, one, zero, r, one, zero, one, zero)"
    return time_ratio(_call(as_sum), _call("y = com.microsoft.QLinearLeakyRelu(x, one, zero, one, zero)"))


TRAITS: dict[str, Measure] = {
    INTEGERS: _integers,
    SIGNED_WEIGHTS: _signed_weights,
    LEAKY_AS_SUM: _leaky_as_sum,
}
