"""One-operator models for 3-D convolutions and the fused recurrent operators."""

import numpy as np

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Tensor
from tests.tiny_models import bias, weights

INPUTS, UNITS, STEPS = 24, 32, 5
TANH = {"FusedActivationFunction": 4}


def _state(size=UNITS):
    return Tensor("", "float32", (1, size), is_variable=True)


def _lstm_constants(rng):
    gates = [weights(rng, UNITS, size) / 2 for size in (INPUTS, UNITS) for _ in range(4)]
    return [*gates, None, None, None, *(bias(rng, UNITS) for _ in range(4)), None, None]


def _rnn_constants(rng):
    return [weights(rng, UNITS, INPUTS) / 2, weights(rng, UNITS, UNITS) / 2, bias(rng, UNITS)]


def _case(kind, table, operands, steps=(), outputs=1, shapes=None, **options):
    def model():
        net, (inlet, outlet) = GraphBuilder(), shapes or ((1, *steps, INPUTS), (1, *steps, UNITS))
        given = operands(np.random.default_rng(0), net.input("x", inlet))
        found = net.add_many(kind, given, [outlet] * outputs, table, **options)
        return net.model(**{f"y{n}": tensor for n, tensor in enumerate(found)})

    return kind, model


VOLUME, UNIT_STRIDES = (1, 3, 3, 3, 16), {"StrideD": 1, "StrideW": 1, "StrideH": 1}
STORED_CASES = dict(
    [
        _case(
            "CONV_3D",
            "Conv3DOptions",
            lambda rng, x: [x, weights(rng, 3, 3, 3, 16, 16), None],
            shapes=(VOLUME, VOLUME),
            **UNIT_STRIDES,
        ),
        _case(
            "CONV_3D_TRANSPOSE",
            "Conv3DOptions",
            lambda rng, x: [np.array(VOLUME, np.int32), weights(rng, 3, 3, 3, 16, 16), x, None],
            shapes=(VOLUME, VOLUME),
            **UNIT_STRIDES,
        ),
        _case("LSTM", "LSTMOptions", lambda rng, x: [x, *_lstm_constants(rng), _state(), _state()], **TANH),
        _case(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            "UnidirectionalSequenceLSTMOptions",
            lambda rng, x: [x, *_lstm_constants(rng), _state(), _state(), *[None] * 4],
            [STEPS],
            **TANH,
        ),
        _case(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            "BidirectionalSequenceLSTMOptions",
            lambda rng, x: [
                x,
                *_lstm_constants(rng),
                *_lstm_constants(rng),
                *(_state() for _ in range(4)),
                *[None] * 9,
            ],
            [STEPS],
            outputs=2,
            TimeMajor=False,
            **TANH,
        ),
        _case("RNN", "RNNOptions", lambda rng, x: [x, *_rnn_constants(rng), _state()], **TANH),
        _case(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            "SequenceRNNOptions",
            lambda rng, x: [x, *_rnn_constants(rng), _state()],
            [STEPS],
            **TANH,
        ),
        _case(
            "BIDIRECTIONAL_SEQUENCE_RNN",
            "BidirectionalSequenceRNNOptions",
            lambda rng, x: [x, *_rnn_constants(rng), _state(), *_rnn_constants(rng), _state(), *[None] * 3],
            [STEPS],
            outputs=2,
            **TANH,
        ),
        _case(
            "SVDF",
            "SVDFOptions",
            lambda rng, x: [
                x,
                weights(rng, 2 * UNITS, INPUTS),
                weights(rng, 2 * UNITS, 8),
                bias(rng, UNITS),
                _state(16 * UNITS),
            ],
            Rank=2,
        ),
    ]
)
