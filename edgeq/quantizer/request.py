"""What to quantize and how. Free of NumPy, so that the daemon and the CLI can make one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from edgeq.options.groups import JobOptions


@dataclass(frozen=True)
class Request(JobOptions):
    model: str
    data: str | None = None
    eval: str | None = None
    recipe: str | None = None
    metric: str | None = None  # FILE.py:FUNCTION
    also: Mapping[str, str] = field(default_factory=dict)  # smaller models, by the name that specs use
    cache_dir: str | None = None  # where the runtime's self-test and the CPU's profile are kept
    output: str | None = None  # where the caller will put the result
    kept: str | None = None  # an .npz of real inputs, which add to `data` and to `eval`
