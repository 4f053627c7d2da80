"""A detector and a segmenter that find dim red and green squares, and labelled photos of those."""

import numpy as np
from PIL import Image

from edgeq.formats.tflite.builder import GraphBuilder

CELL, CELLS = 4, 8
SIDE = CELL * CELLS
BY_255 = {"image_mean": [0.0], "image_std": [255.0]}


def _colour_logits(net, image, size, gains):
    """For each gain, that times the mean of one channel, less 8. A square's channel is about 0.45."""
    weights = np.eye(3)[: len(gains), None, None] * np.reshape(gains, (-1, 1, 1, 1)) / size**2
    weights = np.broadcast_to(weights, (len(gains), size, size, 3)).astype(np.float32)
    return net.conv(image, weights, np.full(len(gains), -8, np.float32), stride=size)


def detector(gains=(25, 25)):
    """Boxes and scores as separate outputs, with an anchor on each cell."""
    net = GraphBuilder()
    image = net.input("image", (1, SIDE, SIDE, 3))
    logits = _colour_logits(net, image, CELL, gains)
    top_left = np.indices((CELLS, CELLS))[::-1].transpose(1, 2, 0) / CELLS
    anchors = np.dstack([top_left, top_left + 1 / CELLS])[None].astype(np.float32)
    offsets = net.conv(image, np.full((4, CELL, CELL, 3), 1e-5, np.float32), np.zeros(4, np.float32), CELL)

    def rows(x):
        shape = (1, CELLS**2, x.shape[-1])
        return net.add("RESHAPE", [x, np.array(shape, np.int32)], shape)

    boxes = net.add("ADD", [offsets, anchors], offsets.shape, "AddOptions")
    return net.model(boxes=rows(boxes), scores=rows(net.add("LOGISTIC", [logits], logits.shape)))


def segmenter(gains=(25, 25)):
    """Class 0 is the background, 1 is red and 2 is green."""
    net = GraphBuilder()
    logits = _colour_logits(net, net.input("image", (1, SIDE, SIDE, 3)), 1, gains)
    return net.model(
        classes=net.conv(logits, np.eye(4, 2, -1, np.float32)[:, None, None], np.float32([0, 0, 0, -9]))
    )


def write_photos(root, count, seed=0, names="[red, green]"):
    """In Ultralytics' layout. Each photo has a red square, and every other one a green square too."""
    rng = np.random.default_rng(seed)
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    (root / "data.yaml").write_text(f"names: {names}")
    for number in range(count):
        pixels, lines = rng.integers(0, 9, (SIDE, SIDE, 3), np.uint8), []
        for colour, cell in enumerate(rng.choice(CELLS**2, 1 + number % 2, replace=False)):
            row, column = divmod(cell, CELLS)
            pixels[row * CELL :, column * CELL :][:CELL, :CELL, colour] = rng.integers(105, 125)
            lines.append(f"{colour} {(column + 0.5) / CELLS} {(row + 0.5) / CELLS} {1 / CELLS} {1 / CELLS}")
        Image.fromarray(pixels).save(root / f"images/{number:03}.png")
        (root / f"labels/{number:03}.txt").write_text("\n".join(lines))
    return root
