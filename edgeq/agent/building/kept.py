"""The jobs on inputs that an application kept. Free of NumPy; `kept_jobs.py` does the work."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgeq.quantizer.request import Request
from edgeq.runtime.job import Job
from edgeq.store.appearances import Summaries

HANDLERS = "edgeq.agent.building.kept_jobs"


@dataclass(frozen=True)
class KeptInputs:
    """Those of `request.kept`, if any, and then those of the application's files."""

    request: Request
    files: tuple[Path, ...]
    count: int  # that the application keeps
    most_bytes: int | None = None


@dataclass(frozen=True)
class JudgeKeptJob(Job[dict[str, list[float]]]):
    """Each variant's estimated quality on each kind of scene. Empty where the inputs cannot tell."""

    handler = f"{HANDLERS}:judge"

    inputs: KeptInputs
    variants: dict[str, Path]


@dataclass(frozen=True)
class Gathered:
    rows: int  # that fit the model, and differ from each other
    summaries: Summaries | None = None  # None where they are too few to build on, and nothing was written
    can_scale: bool = False


@dataclass(frozen=True)
class GatherJob(Job[Gathered]):
    """Writes a varied set of them as one .npz."""

    handler = f"{HANDLERS}:gather"

    inputs: KeptInputs
    output: Path
