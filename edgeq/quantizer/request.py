"""What to quantize and how. Free of NumPy, so that the daemon and the CLI can make one."""

from __future__ import annotations

from dataclasses import dataclass

EFFORTS = ("fast", "normal", "best")
PORT_TYPES = ("float32", "int8", "uint8")

BUILD_JOB = "edgeq.quantizer.jobs:build"
"""Takes `request` (a Request as a dict) and `outputs` ({precision: path}, built in that order from
one calibration; the precision "float" has the path None and gives the source's card).

Emits {"built": precision, "card": ..., "recipe": YAML text, "notes": [...]} once each file is whole
and verified, or {"refused": precision, "reason": ..., "exit_code": ...}. Returns {"outcomes": those
events, "notes": what was assumed about the samples}. A bad model or bad samples raise InputError
before anything is written. Optional: `reports` ({precision: path of an HTML page}), and `enough` (a
quality that, once reached, ends the job).
"""

CHECK_JOB = "edgeq.quantizer.jobs:check"
"""Takes `request`, and reads the model and every sample without building. Returns {"samples": the
count, "notes": [...]} or raises InputError. With `replaces` (a model's path), "port_change" says how
the two models' inputs and outputs differ, if they do."""

COMPARE_JOB = "edgeq.quantizer.jobs:compare"
"""Takes `request` (its model is the reference, and all of its data is used) and `others` (paths).
Returns {"cards": the reference's first, "notes": [...]}."""

INSPECT_JOB = "edgeq.quantizer.jobs:inspect"
"""Takes `model` (a path) and returns its description."""

JOBS_OF = {"weights": "edgeq.quantizer.checkpoint.jobs", "onnx": "edgeq.quantizer.onnx.jobs"}
"""For the formats that do not become TFLite: modules with `compare` and `inspect` as above, and `build`.

Their `build` takes `request`, `precision` (or "auto"), `draft` (the path to write) and `output` (where
the caller will move it). It returns {"card", "source_bytes", "weights", "recipe", "reason", "notes"}, with
"source_card" and "source_latency_ms" if the model can be run, or raises.
"""

DEQUANTIZE_JOB = "edgeq.quantizer.checkpoint.jobs:dequantize"
"""Takes `model`, `draft` and `output`. Returns {"bytes", "source_bytes", "tensors"}."""

CONVERT_JOB = "edgeq.formats.tensorflow:convert"
"""Takes `model` (a SavedModel or a Keras file) and `output`, and writes it there as float TFLite."""


@dataclass(frozen=True)
class Request:
    model: str
    data: str | None = None
    eval: str | None = None
    effort: str = "normal"
    min_quality: float = 0.9
    target_quality: float = 0.99
    max_bytes: int | None = None
    io: str | None = None
    strict: bool = False
    recipe: str | None = None
    calibrator: str | None = None
    image_mean: list[float] | None = None  # on the 0..255 scale; one value, or one per channel
    image_std: list[float] | None = None
    memory_bytes: int | None = None  # the job works in smaller pieces to stay under this
    threads: int = 1
    cache_dir: str | None = None  # where the runtime's self-test is remembered
