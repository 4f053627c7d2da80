"""An application that works with the model that it first loads, and fails in a chosen way with any other."""

import sys
import time
from contextlib import suppress

import numpy as np

import edgeq
from tests.tiny_models import images


def main(state_dir, failure):
    frame = images(1)
    with edgeq.Model("m", state_dir) as model:
        known = model(frame)
        while True:
            if not np.allclose(model(frame), known, atol=0.05):
                if failure == "exits":
                    return
                if failure == "sees glare":
                    for glaring in images(50) * 30:
                        model(glaring)
                for _ in range(3 * (failure == "raises")):
                    with suppress(ValueError):
                        model(frame[:, :5])
            time.sleep(0.02)


if __name__ == "__main__":
    main(*sys.argv[1:])
