"""Train the demo's meter reader and write it into the package. Needs PyTorch; takes a few minutes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import nn

from edgeq.formats.meter_digits import HEIGHT, LIT, WIDTH, draw_digits
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Model
from edgeq.formats.tflite.writer import serialise
from edgeq.runtime.interpreter import Session

OUTPUT = Path(__file__).parents[1] / "edgeq/bundled_files/demo/meter.tflite"
# In channels, out channels, kernel, stride, groups.
CONVOLUTIONS = (
    (1, 16, 3, 1, 1),
    (16, 32, 3, 2, 1),
    (32, 48, 3, 1, 1),
    (48, 48, 3, 2, 48),
    (48, 96, 1, 1, 1),
    (96, 96, 3, 1, 96),
    (96, 192, 1, 1, 1),
)
STEPS, BATCH = 700, 48


def network() -> nn.Sequential:
    blocks = [
        nn.Sequential(
            # TFLite's SAME padding falls after the picture when the stride is 2.
            nn.ZeroPad2d((0, 1, 0, 1) if stride == 2 else kernel // 2),
            nn.Conv2d(inputs, outputs, kernel, stride, groups=groups, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        )
        for inputs, outputs, kernel, stride, groups in CONVOLUTIONS
    ]
    return nn.Sequential(
        *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CONVOLUTIONS[-1][1], len(LIT))
    )


def train(net: nn.Sequential) -> None:
    optimiser = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for step in range(STEPS):
        pictures, digits = map(torch.from_numpy, draw_digits(BATCH, seed=1000 + step))
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(pictures.permute(0, 3, 1, 2)), digits).backward()
        optimiser.step()
        schedule.step()


def exported(net: nn.Sequential) -> Model:
    builder = GraphBuilder()
    x = builder.input("picture", (1, HEIGHT, WIDTH, 1))
    for block, (*_, stride, groups) in zip(net.eval(), CONVOLUTIONS, strict=False):
        fused = nn.utils.fuse_conv_bn_eval(block[1], block[2])
        weights = fused.weight.detach().permute(*((1, 2, 3, 0) if groups > 1 else (0, 2, 3, 1))).numpy()
        x = builder.conv(x, weights, fused.bias.detach().numpy(), stride, "relu", depthwise=groups > 1)
    x = builder.dense(builder.global_mean(x), net[-1].weight.detach().numpy(), net[-1].bias.detach().numpy())
    return builder.model(digit=builder.softmax(x))


def main() -> None:
    torch.manual_seed(0)
    net = network()
    train(net)
    OUTPUT.write_bytes(serialise(exported(net), keep_names=True))
    session = Session(OUTPUT)
    pictures, digits = draw_digits(2000, seed=999)
    answers = [session.run([picture[None]])[0].argmax() for picture in pictures]
    print(f"{OUTPUT}: {np.mean(answers == digits):.1%} right on {len(digits)} unseen digits")


if __name__ == "__main__":
    main()
