"""Train a digit reader for 2-bit weights and activations, and compare with quantizing it afterwards.

NumPy only. With PyTorch, call the same two methods from a torch.autograd.Function.
"""

from __future__ import annotations

from copy import deepcopy

import numpy as np

from edgeq.formats.meter_digits import draw_digits
from edgeq.kernels import FakeQuantizer, Scheme

BITS, HIDDEN, BATCH, STEPS = 2, 48, 64, 800
WEIGHTS = Scheme(BITS, granularity="channel", method="learned")
ACTIVATIONS = Scheme(BITS, signed=False, symmetric=False, method="learned")


def digits(count, seed):
    pictures, labels = draw_digits(count, seed)
    rows = pictures.reshape(count, -1)
    return (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True), labels


class Network:
    """Two dense layers. Its quantizers start switched off."""

    def __init__(self, x, classes, rng):
        shapes = ((HIDDEN, x.shape[1]), (classes, HIDDEN))
        self.weights = [rng.normal(0, shape[1] ** -0.5, shape).astype(np.float32) for shape in shapes]
        self.fit_quantizers(x)
        for quantizer in self.quantizers:
            quantizer.enabled = False

    def fit_quantizers(self, x):
        self.quantizers = [FakeQuantizer(weights, WEIGHTS) for weights in self.weights]
        self.quantizers.append(FakeQuantizer(self.hidden(x), ACTIVATIONS))

    def hidden(self, x):
        return np.maximum(x @ self.quantizers[0](self.weights[0]).T, 0)

    def accuracy(self, x, y):
        logits = self.quantizers[2](self.hidden(x)) @ self.quantizers[1](self.weights[1]).T
        return float(np.mean(logits.argmax(1) == y))

    def step(self, x, y, rate):
        first, second, between = self.quantizers
        hidden, last_weights = self.hidden(x), second(self.weights[1])
        rounded = between(hidden)
        logits = rounded @ last_weights.T
        powers = np.exp(logits - logits.max(1, keepdims=True))
        by_logits = (powers / powers.sum(1, keepdims=True) - np.eye(logits.shape[1])[y]) / len(y)
        by_hidden = between.gradients(hidden, by_logits @ last_weights)
        by_first = first.gradients(self.weights[0], (by_hidden.values * (hidden > 0)).T @ x)
        by_second = second.gradients(self.weights[1], by_logits.T @ rounded)
        for weights, gradients in zip(self.weights, (by_first, by_second), strict=True):
            weights -= rate * gradients.values
        for quantizer, gradients in zip(self.quantizers, (by_first, by_second, by_hidden), strict=True):
            quantizer.scale -= rate * gradients.scale
            quantizer.zero_point -= rate * gradients.zero_point

    def train(self, x, y, rate, rng):
        for step in range(STEPS):
            batch = rng.integers(len(x), size=BATCH)
            self.step(x[batch], y[batch], rate * (1 - step / STEPS))


def accuracies(seed=0):
    rng, (x, y), unseen = np.random.default_rng(seed), digits(3000, seed=1), digits(1000, seed=2)
    network = Network(x, y.max() + 1, rng)
    network.train(x, y, 0.2, rng)
    # Both copies get the same further training, one in float and one through the quantizers.
    aware = deepcopy(network)
    aware.fit_quantizers(x)
    for each in (network, aware):
        each.train(x, y, 0.05, np.random.default_rng(seed))
    in_float = network.accuracy(*unseen)
    network.fit_quantizers(x)
    return {
        "float": in_float,
        "quantized afterwards": network.accuracy(*unseen),
        "trained quantized": aware.accuracy(*unseen),
    }


if __name__ == "__main__":
    for name, accuracy in accuracies().items():
        print(f"{name:<22}{accuracy:.1%}")
