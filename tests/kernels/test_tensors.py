import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from edgeq.errors import InputError
from edgeq.formats.tflite.graph import Graph, Model, Operator, Quantization, Tensor
from edgeq.formats.tflite.writer import serialise
from edgeq.kernels import Scheme, dequantize, quantize
from edgeq.kernels.scheme import GRANULARITIES, GRID_METHODS, LEVEL_METHODS
from edgeq.runtime.interpreter import Session

WEIGHTS = np.random.default_rng(0).laplace(size=(37, 70)).astype(np.float32)
LARGEST = np.finfo(np.float32).max
SCHEMES = st.builds(
    Scheme,
    bits=st.integers(2, 16),
    signed=st.booleans(),
    symmetric=st.booleans(),
    granularity=st.sampled_from(GRANULARITIES),
    group_size=st.integers(1, 6),
    axis=st.sampled_from((0, -1)),
    short_scales=st.booleans(),
)


def error(scheme):
    return np.linalg.norm(dequantize(quantize(WEIGHTS, scheme)) - WEIGHTS) / np.linalg.norm(WEIGHTS)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    arrays(np.float32, array_shapes(min_dims=0, min_side=0), elements=st.floats(-1e6, 1e6, width=32)), SCHEMES
)
def test_a_round_trip_is_within_half_a_step_and_takes_the_stated_bytes(values, scheme):
    result = quantize(values, scheme)
    assert (np.abs(dequantize(result) - values) <= 0.52 * result.scale.max(initial=0)).all()
    assert result.codes.shape == values.shape
    sizes = {part: (np.dtype(type), n) for part, (type, n) in scheme.stored_sizes(values.shape).items()}
    assert {part: (array.dtype, array.size) for part, array in result.stored.items()} == sizes


def test_a_ragged_last_block_has_its_own_scale():
    values = np.full((5, 7), 127, np.float32)
    values[4:, 4:] *= 4
    assert quantize(values, Scheme(granularity="block", group_size=4)).scale.tolist() == [[1, 1], [1, 4]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", GRID_METHODS + LEVEL_METHODS)
@pytest.mark.parametrize("values", [[3.0] * 4, [0.0] * 4, [-5, -6], [1e-42, -3e-45], [LARGEST, -LARGEST, 1]])
def test_awkward_tensors_come_back_finite_and_close(method, values):
    for symmetric in (True, method in LEVEL_METHODS):
        back = dequantize(quantize(values, Scheme(symmetric=symmetric, method=method))).astype(float)
        share = 0.5 if method == "power_of_two" else 0.02
        assert np.abs(back - values).max() <= share * float(np.abs(values).max()) + 1e-38


def test_fitted_methods_beat_plain_rounding():
    linear, mse, learned = (error(Scheme(3, True, False, "channel", method=m)) for m in GRID_METHODS)
    assert learned < mse < linear
    assert error(Scheme(3, method="kmeans")) < error(Scheme(3, method="logarithmic")) < error(Scheme(3))


def test_power_of_two_gives_only_powers_of_two():
    back = dequantize(quantize(WEIGHTS, Scheme(4, granularity="channel", method="power_of_two")))
    assert set(np.abs(np.frexp(back)[0]).ravel()) == {0, 0.5}


def test_values_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="NaN"):
        quantize([1, np.nan])


@pytest.mark.parametrize("signed", [True, False])
def test_linear_codes_and_values_are_the_runtimes_bit_for_bit(signed):
    scheme, clip = Scheme(signed=signed, symmetric=False), (-1.3, 2.9)
    grid = quantize([0], scheme, clip)
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * grid.scale.item()
    values = np.concatenate([ties, np.nextafter(ties, 9), np.nextafter(ties, -9), WEIGHTS.ravel()])[None]
    quantization = Quantization(grid.scale.reshape(1), grid.zero_point.reshape(1))
    x, y = (Tensor(name, "float32", values.shape) for name in "xy")
    q = Tensor("q", "int8" if signed else "uint8", values.shape, quantization=quantization)
    operators = (Operator("QUANTIZE", (x,), (q,)), Operator("DEQUANTIZE", (q,), (y,)))
    codes, back = Session(serialise(Model((Graph(operators, (x,), (q, y)),), ()))).run([values])
    ours = quantize(values, scheme, clip)
    assert np.array_equal(ours.codes, codes)
    assert np.array_equal(dequantize(ours), back)
