"""A detector's inputs from one picture, and Frigate's rows from its outputs. It runs in a worker."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.client.entry_point import Arrays, EntryPoint
from edgeq.errors import InputError
from edgeq.formats.samples.fitting import at_image_size, channel_axis
from edgeq.formats.samples.size_inputs import size_values, takes_picture_size
from edgeq.quality.box_layouts import Layout, find_layouts
from edgeq.quality.task import Evidence
from edgeq.units import format_shape

ROWS = 20
LEAST_SCORE = 0.25  # Frigate reads no further than 0.4
TRIAL_SIZE = (320, 320)  # where the model leaves it free
TELLING_ANSWERS = 4  # that hold objects, after which the layout is settled
FRIGATE_ORDER = [4, 5, 1, 0, 3, 2]  # class, score, top, left, bottom, right


class Detector:
    def __init__(self, ports: EntryPoint, metadata: Mapping[str, str]) -> None:
        if channel_axis(ports.inputs[0]) is None or (
            ports.inputs[1:] and not takes_picture_size(ports.inputs)
        ):
            raise InputError("It does not take one picture, so it cannot be Frigate's detector.")
        self.ports, self.metadata = ports, metadata
        self._picture = ports.inputs[0]
        self._layout: Layout | None = None
        self._telling: deque[Arrays] = deque()
        self._calls = 0

    def trial_picture(self) -> NDArray[Any]:
        (port,) = at_image_size([self._picture], TRIAL_SIZE)
        noise = np.random.default_rng(0).uniform(0.4, 0.6, port.shape)
        return (noise * (255 if port.dtype == np.uint8 else 1)).astype(port.dtype)

    def inputs_for(self, picture: NDArray[Any]) -> Arrays:
        port = self.ports.inputs[0]
        if port.scale and picture.dtype.kind == "f" and port.takes(picture.shape):
            picture = replace(port, shape=picture.shape).encode(picture)
        if (
            not port.takes(picture.shape)
            or picture.dtype != port.dtype
            or picture.shape[:-3] not in ((), (1,))
        ):
            raise InputError(
                f"Frigate sends {format_shape(picture.shape)} {picture.dtype}, but the model takes "
                f"{format_shape(port.shape, port.free_axes)} {port.dtype}. "
                "Set its model's width, height, input_tensor and input_dtype to match."
            )
        if picture.shape != self._picture.shape:
            self._picture, self._layout = replace(port, shape=picture.shape), None
            self._telling.clear()
        return [picture, *size_values(picture, self.ports.inputs)]

    def rows(self, outputs: Arrays, first_class: int = 0) -> NDArray[np.float32]:
        answer = self.ports.real_values(outputs)
        self._calls += 1
        is_settled = len(self._telling) >= TELLING_ANSWERS
        # An empty scene may not show how to read the outputs, so later ones are looked at, ever more rarely.
        if self._layout is None or (not is_settled and self._calls.bit_count() == 1):
            self._layout = self._layout_for(answer)
        found = self._layout.detections(answer, LEAST_SCORE)
        if len(found) and not is_settled:
            self._layout = self._layout_for(answer)
            self._telling.append(answer)
            found = self._layout.detections(answer, LEAST_SCORE)
        found[:, :4] = found[:, :4].clip(0, 1)
        found[:, 4] -= first_class
        found = found[(found[:, 4] >= 0) & np.isfinite(found).all(1)][:ROWS]
        rows = np.zeros((ROWS, 6), np.float32)
        rows[: len(found)] = found[:, FRIGATE_ORDER]
        return rows

    def _layout_for(self, answer: Arrays) -> Layout:
        names = [port.name for port in self.ports.outputs]
        evidence = Evidence([*self._telling, answer], [self._picture], names, metadata=self.metadata)
        layouts = find_layouts(evidence, asked=True)
        if layouts and layouts[0].has_places:
            return layouts[0]
        if self._layout:
            return self._layout
        shapes = ", ".join(format_shape(output.shape) for output in answer)
        raise InputError(
            f"Its outputs ({shapes}) are no boxes that edgeq can read. Export it with its boxes decoded."
        )
