"""A model as the pipeline sees it, whatever its format: a source, or a candidate built from one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from edgeq.files import write_atomically
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples
from edgeq.formats.samples.fitting import channel_axis, size_of
from edgeq.quantizer.description import PortRow
from edgeq.quantizer.inner_size import SMALLEST_SIDE


class ModelFile(ABC):
    @property
    @abstractmethod
    def size_bytes(self) -> int: ...

    @abstractmethod
    def save(self, path: Path) -> None: ...


class RunnableModel(ModelFile):
    path: Path | None  # None for a candidate
    runs_on: str  # the back end on its card

    @abstractmethod
    def content(self) -> bytes: ...

    @property
    @abstractmethod
    def inputs(self) -> tuple[Port, ...]: ...

    @property
    @abstractmethod
    def outputs(self) -> tuple[Port, ...]: ...

    @property
    @abstractmethod
    def precision(self) -> str:
        """The one that most of its weights and activations suggest."""

    @abstractmethod
    def hints(self) -> Hints:
        """What the model says about its inputs."""

    def loadable(self) -> bytes | Path:
        return self.path or self.content()

    @abstractmethod
    def last_operators(self) -> list[str | None]:
        """For each output, "sigmoid", "softmax" or "tanh" where it ends in one."""

    @abstractmethod
    def for_judging(self, unsquashed: Sequence[int] = ()) -> RunnableModel:
        """The model with the outputs that are compared. Those named give what enters their last operator."""

    @abstractmethod
    def scaled(self, scale: float, boxes: tuple[int, int] | None) -> RunnableModel:
        """In float, at a smaller inner resolution. `boxes` are the output and axis that hold any."""

    @abstractmethod
    def standing_in_for(self, main: RunnableModel) -> RunnableModel:
        """With the other model's port names and metadata."""

    @property
    def main_input_count(self) -> int:
        """Those of its first signature, which come first."""
        return len(self.inputs)

    @property
    def is_one_file(self) -> bool:
        return True

    @property
    def can_scale(self) -> bool:
        """Whether a smaller inner resolution is worth trying."""
        port = self.inputs[0]
        if channel_axis(port) is None or port.free_axes:
            return False
        return min(size_of(port, port.shape)) >= SMALLEST_SIDE

    def has_state(self, samples: Samples) -> bool:
        """Whether an answer depends on the samples before it."""
        return bool(samples.carried)

    @property
    def size_bytes(self) -> int:
        return self.path.stat().st_size if self.path else len(self.content())

    def save(self, path: Path) -> None:
        write_atomically(path, self.content())


def port_row(port: Port) -> PortRow:
    scale, zero_point = (port.scale, port.zero_point) if port.scale else (None, None)
    return PortRow(port.name, port.shape, port.dtype.name, port.aliases, scale, zero_point, port.free_axes)
