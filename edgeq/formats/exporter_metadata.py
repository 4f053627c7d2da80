"""What an exporter wrote into a model about its classes, task and picture size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from edgeq.formats.samples import Hints


def with_metadata(hints: Hints, entries: Mapping[str, str]) -> Hints:
    return replace(hints, metadata=entries)
