"""What to quantize and how. Free of NumPy, so that the daemon and the CLI can make one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

EFFORTS = ("fast", "normal", "best")
PORT_TYPES = ("float32", "int8", "uint8")
TASKS = ("auto", "classes", "boxes", "masks", "keypoints", "embedding", "signal")
RESIZES = ("stretch", "letterbox", "crop")
CHANNEL_ORDERS = ("rgb", "bgr")


@dataclass(frozen=True)
class Request:
    model: str
    data: str | None = None
    eval: str | None = None
    effort: str = "normal"
    min_quality: float = 0.9
    target_quality: float = 0.99
    max_bytes: int | None = None
    shortcuts: bool = True  # those of efforts.py, which a recipe may forbid
    io: str | None = None
    recipe: str | None = None
    calibrator: str | None = None
    image_mean: list[float] | None = None  # on the 0..255 scale; one value, or one per channel
    image_std: list[float] | None = None
    resize: str = "stretch"
    channels: str = "rgb"
    sample_rate: int | None = None
    task: str = "auto"
    metric: str | None = None  # FILE.py:FUNCTION
    also: Mapping[str, str] = field(default_factory=dict)  # smaller models, by the name that specs use
    memory_bytes: int | None = None  # the job works in smaller pieces to stay under this
    threads: int = 1
    cache_dir: str | None = None  # where the runtime's self-test is remembered
    output: str | None = None  # where the caller will put the result
    kept: str | None = None  # an .npz of real inputs, which add to `data` and to `eval`
