"""What reuse costs when every frame differs, as a ratio of CPU times taken in turns.

python benchmarks/reuse.py STATE_DIR NAME
"""

import statistics
import sys
import time

import numpy as np

import edgeq

ROUNDS, CALLS = 60, 8


def main(state_dir, name):
    models = [edgeq.Model(name, state_dir, reuse=reuse) for reuse in (False, True)]
    rng = np.random.default_rng(0)
    frames = [rng.random(models[0].inputs[0].shape, np.float32) + n % 2 for n in range(CALLS)]

    def cpu_s(model):
        start = time.process_time()
        for frame in frames:
            model(frame)
            assert not model.reused
        return time.process_time() - start

    ratios = [cpu_s(models[1]) / cpu_s(models[0]) for _ in range(ROUNDS)]
    print(f"{name} on {models[0].variant}: with reuse, {statistics.median(ratios):.3f} of the CPU time")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
