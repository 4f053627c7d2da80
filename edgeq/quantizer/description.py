"""What `inspect` says about a model of any format. Fields are named as in its JSON."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PortRow:
    name: str
    shape: tuple[int, ...]
    type: str
    aliases: tuple[str, ...]
    scale: float | None
    zero_point: int | None
    free_axes: tuple[int, ...]


@dataclass(frozen=True)
class LayerRow:
    name: str
    operator: str
    bytes: int
    output: tuple[int, ...] | None = None
    type: str | None = None
    quantizable: bool | None = None


@dataclass(frozen=True)
class TensorRow:
    name: str
    shape: tuple[int, ...]
    type: str
    scheme: str | None
    bytes: int
    relative_error: float | None = None  # against a source; None where it is not finite
    max_error: float | None = None


@dataclass(frozen=True)
class Description:
    format: str
    bytes: int
    precision: str
    tensors: dict[str, int]  # how many of each type
    constant_bytes: dict[str, int]
    metadata: tuple[str, ...]
    layers: tuple[LayerRow | TensorRow, ...]
    operators: dict[str, int]
    inputs: tuple[PortRow, ...] = ()
    outputs: tuple[PortRow, ...] = ()
    subgraphs: int = 0
    signatures: tuple[str, ...] = ()
    stays_float: tuple[str, ...] = ()
    packed_files: tuple[str, ...] = ()
    described_as: str | None = None  # what it was converted to first


@dataclass(frozen=True)
class WeightsCard:
    """In place of a card, for weights that have no graph and so no quality or latency."""

    name: str
    precision: str
    bytes: int
    relative_error: float | None
    max_error: float | None
    tensors: tuple[TensorRow, ...]
    quality: None = None
    quality_basis: None = None
    estimated_quality: None = None
    scenes: None = None
    shifted_quality: None = None
    worst_condition: None = None
    latency_ms: None = None
