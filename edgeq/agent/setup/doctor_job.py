"""The part of a checkup that loads the runtime, and so runs in a child."""

from __future__ import annotations

from typing import Any

from edgeq.agent.events import Report
from edgeq.quantizer.tflite.lowering.selftest import capabilities
from edgeq.runtime.interpreter import runtime_version


def examine_runtime(emit: Report, cache_dir: str) -> dict[str, Any]:
    return {"version": runtime_version(), "capabilities": capabilities(cache_dir)}
