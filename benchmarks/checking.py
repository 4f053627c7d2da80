"""What checking on real inputs costs an application, and how soon it leaves a rung that is wrong.

ORDINARY.npz holds prepared inputs like the model's samples, as x. OTHER.npz holds some in another light.
The model is a classifier. It runs in a copy of the store, so what is found is not kept.
"""

from __future__ import annotations

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import edgeq
from edgeq.store.store import Store

ROUNDS, CALLS = 120, 220
DEADLINE_CALLS = 50


def print_cost(name: str, state_dir: Path, inputs: np.ndarray) -> None:
    """One Model takes turns with and without its checker, so both use the same memory."""
    with edgeq.Model(name, state_dir) as model:
        checker, stream, loads = model._answerer.checker, itertools.cycle(inputs), 0
        if checker is None:
            print(f"{name} runs {model.variant}, which is not checked. Pin another rung.")
            return

        def cpu_s(checking: bool) -> float:
            nonlocal loads
            model._answerer.checker, start = checker if checking else None, time.process_time()
            for values in itertools.islice(stream, CALLS):
                model(values)
                loads += checker.source is not None
            return time.process_time() - start

        rounds = [(cpu_s(True), cpu_s(False)) for _ in range(ROUNDS)]
        share = statistics.median(checked / plain for checked, plain in rounds) - 1
        call_ms = statistics.median(plain for _, plain in rounds) / CALLS * 1000
        print(
            f"{name} on {model.variant}, {call_ms:.2f} ms a call: checking adds {share:.1%} of the CPU time. "
            f"The source was in memory for {loads} of {ROUNDS * CALLS:,} calls."
        )


def print_agreement(name: str, state_dir: Path, ordinary: np.ndarray, other: np.ndarray) -> None:
    store = Store(state_dir)
    release = store.live(name)[1]
    source = edgeq.Model(store.release_folder(name, release.id) / release.source_file)
    unchecked = edgeq.Model(store.current(name).resolve())
    wanted = np.array([source(values).argmax() for values in other])
    alone = np.mean([unchecked(values).argmax() for values in other] == wanted)
    with edgeq.Model(name, state_dir) as model:
        for values in ordinary[:DEADLINE_CALLS]:
            model(values)
        first = model.variant
        answers, rungs = zip(*((model(values).argmax(), model.variant) for values in other), strict=True)
    left = next((f"was left at call {n + 1}" for n, rung in enumerate(rungs) if rung != first), "stays")
    later = np.mean((np.array(answers) == wanted)[DEADLINE_CALLS - 1 :])
    print(
        f"On the other inputs {first} alone has the source's top class in {alone:.3f}. "
        f"It {left}; from call {DEADLINE_CALLS} on, the agreement is {later:.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state_dir", type=Path, metavar="STATE_DIR")
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("ordinary", type=Path, metavar="ORDINARY.npz")
    parser.add_argument("other", type=Path, nargs="?", metavar="OTHER.npz")
    arguments = parser.parse_args()
    ordinary = np.load(arguments.ordinary)["x"]
    with tempfile.TemporaryDirectory() as folder:
        copy, name = Path(folder), arguments.name
        shutil.copytree(arguments.state_dir / "models" / name, copy / "models" / name, symlinks=True)
        print_cost(name, copy, ordinary)
        if arguments.other:
            print_agreement(name, copy, ordinary, np.load(arguments.other)["x"])


if __name__ == "__main__":
    main()
