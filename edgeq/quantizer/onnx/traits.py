"""The made-up layer that ONNX Runtime's part of the CPU's profile is measured on."""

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

SIGNED_WEIGHTS = "signed weights, against unsigned"
INPUT_SHAPE, WEIGHTS_SHAPE = (1, 64, 16, 16), (64, 64, 3, 3)
HEADER = '<ir_version: 8, opset_import: ["" : 13]>'
IN_FLOAT = "layer (float[1,64,16,16] x) => (float y) { y = Conv(x, w) }"
IN_INTEGERS = """layer (uint8[1,64,16,16] x) => (uint8 y)
<float one = {1}, float step = {1e5}, uint8 zero = {0}> {
    y = QLinearConv(x, one, zero, w, one, middle, step, zero)
}"""


def _call(type: type[np.generic]) -> Callable[[], list[NDArray[Any]]]:
    """Every code is the largest, so a kernel whose sums saturate shows it."""
    middle = 128 if type is np.uint8 else 0
    model = onnx.parser.parse_model(f"{HEADER} {IN_FLOAT if type is np.float32 else IN_INTEGERS}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for name, values in ("w", np.full(WEIGHTS_SHAPE, middle + 127, type)), ("middle", np.array(middle, type)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    session = OnnxSession(model.SerializeToString())
    return partial(session.run, [np.full(INPUT_SHAPE, 255, session.inputs[0].dtype)])


def _signed_weights() -> float | None:
    """They are faster with VNNI and on Arm, but their sums saturate on an older x86."""
    signed, unsigned = _call(np.int8), _call(np.uint8)
    return time_ratio(signed, unsigned) if np.array_equal(signed(), unsigned()) else None


def _integers() -> float:
    return time_ratio(_call(np.int8 if _signed_weights() else np.uint8), _call(np.float32))


TRAITS: dict[str, Measure] = {INTEGERS: _integers, SIGNED_WEIGHTS: _signed_weights}
