"""Whether `keep_inputs` spoils a classifier: its agreement with the source by day, after a long dark spell.

    python benchmarks/kept_inputs.py MODEL SAMPLES DAY

SAMPLES is what the model is added with. DAY is an .npz whose `x` holds other pictures, from 0 to 255, as the
model takes them. Its first half is played by day, and its second half judges. A real daemon runs throughout.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import edgeq
from edgeq.store.control import ask_daemon

Pictures = NDArray[Any]

CONFIG = """state_dir: state
profile: quick.yaml
jobs: {low_priority: off}
models: {m: {keep_inputs: 128, keep_every: 0s}}
"""
PROFILE = "extends: adaptive\npoll: 200ms\ndwell: 0s\n"
DARK_FRAMES, FRAME_S, SETTLED_POLLS = 800, 0.02, 10
SPELLS: dict[str, Callable[[Pictures], Pictures]] = {
    "still night": lambda picture: picture * 0.1,
    "covered lens": lambda picture: np.full_like(picture, 2),
}


@contextmanager
def daemon(folder: Path) -> Iterator[None]:
    words = [sys.executable, "-m", "edgeq", "run", "--config", str(folder / "config.yaml")]
    with subprocess.Popen(words) as process:
        try:
            settle(folder)
            yield
        finally:
            process.terminate()


def settle(folder: Path) -> None:
    idle_polls = 0
    while idle_polls < SETTLED_POLLS:
        time.sleep(0.2)
        answer = ask_daemon(folder / "state", "refresh")
        idle_polls = idle_polls + 1 if answer and not answer["job"] else 0


def play(folder: Path, frames: Iterable[Pictures]) -> None:
    """As an application that is started anew."""
    with edgeq.Model("m", folder / "state") as model:
        for frame in frames:
            model(frame)
            time.sleep(FRAME_S)
    settle(folder)


def answers(model: str | Path, pictures: Pictures, state: Path | None = None) -> Pictures:
    with edgeq.Model(model, state) as opened:
        return np.array([np.argmax(opened(picture)) for picture in pictures])


def trial(source: str, samples: str, played: Pictures, dark: Pictures, judging: Pictures) -> str:
    wanted = answers(source, judging)
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        (folder / "config.yaml").write_text(CONFIG)
        (folder / "quick.yaml").write_text(PROFILE)
        edgeq.add("m", source, data=samples, config=folder / "config.yaml", now=True)
        with daemon(folder):
            play(folder, played)
            noise = np.random.default_rng(0).normal(0, 1, (DARK_FRAMES, *dark.shape))
            play(folder, (dark + noise).round().clip(0, 255).astype(np.float32))
            status = edgeq.status(state_dir=folder / "state").models["m"]
            by_file = np.mean(answers(Path(status.path).resolve(), judging) == wanted)
            by_model = np.mean(answers("m", judging, folder / "state") == wanted)
    return f"{status.active} runs, and agrees {by_file:.3f}; through edgeq.Model, {by_model:.3f}"


def main(source: str, samples: str, day_path: str) -> None:
    played, judging = np.array_split(np.load(day_path)["x"].astype(np.float32), 2)
    for spell, darkened in SPELLS.items():
        for before, frames in (("alone", played[:0]), ("after a day", played)):
            result = trial(source, samples, frames, darkened(played[0]), judging)
            print(f"{spell}, {before}: {result}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
