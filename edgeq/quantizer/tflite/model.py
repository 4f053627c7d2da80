"""A TFLite model, as the pipeline sees it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from edgeq.errors import InputError, TargetError
from edgeq.formats.exporter_metadata import packed_entries, with_metadata
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples
from edgeq.formats.tflite.graph import Graph, Model, Operator, Tensor
from edgeq.formats.tflite.metadata import DETECTION_POSTPROCESS, box_options, normalisation
from edgeq.formats.tflite.reader import read_model
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.tflite.describe import stored_precision
from edgeq.quantizer.tflite.graph.operators import CONVERSIONS, RESHAPES
from edgeq.quantizer.tflite.graph.restore import restore_float
from edgeq.quantizer.tflite.graph.rewrites import REWRITES
from edgeq.quantizer.tflite.graph.scale import scaled, with_boxes_enlarged
from edgeq.quantizer.tflite.graph.subgraphs import Signatures, named_like

SQUASHING = {"LOGISTIC": "sigmoid", "SOFTMAX": "softmax", "TANH": "tanh"}
MAX_ACTIVATION_VALUES = 500_000_000


class TFLiteModel(RunnableModel):
    runs_on = "xnnpack"

    def __init__(self, parsed: Model, path: Path | None = None) -> None:
        self.parsed, self.path = parsed, path
        self._content: bytes | None = None

    def content(self) -> bytes:
        self._content = self._content or serialise(self.parsed)
        return self._content

    @cached_property
    def signatures(self) -> Signatures:
        return Signatures(self.parsed)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(self.signatures.inputs.values())

    @property
    def main_input_count(self) -> int:
        return len(self.parsed.main.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.signatures.outputs

    @property
    def precision(self) -> str:
        return stored_precision(self.parsed)

    def hints(self) -> Hints:
        model, graph = self.parsed, self.parsed.main
        joined = self.signatures.joined
        classes = graph.outputs[0].size
        entries, listed = box_options(model), []
        for _, content in model.packed_files:
            text = content.decode("utf-8-sig", "replace")
            if found := packed_entries(text):
                entries |= found
            elif not text.lstrip().startswith("{"):
                listed.append(text.splitlines())
        names = next((tuple(lines) for lines in listed if len(lines) == classes), ())
        if not names and len(listed) == 1 and (len(graph.outputs) > 1 or len(graph.outputs[0].shape) > 2):
            names = tuple(listed[0])  # a detector's or a segmenter's
        limits = {n: rows for n, tensor in enumerate(joined.inputs) if (rows := _table_rows(joined, tensor))}
        hints = Hints(normalisation(model), class_names=names, classes=max(classes, 2), index_limits=limits)
        return with_metadata(hints, entries)

    def last_operators(self) -> list[str | None]:
        graph = self.signatures.joined
        found = (_squashing_operator(graph, tensor) for tensor in graph.outputs)
        return [SQUASHING[operator.kind] if operator else None for operator in found]

    def for_judging(self, unsquashed: Sequence[int] = ()) -> TFLiteModel:
        graph = self.signatures.joined
        outputs = list(graph.outputs)
        for position in unsquashed:
            operator = _squashing_operator(graph, outputs[position])
            outputs[position] = operator.operands[0] if operator else outputs[position]
        for operator in graph.operators:
            if operator.custom_code == DETECTION_POSTPROCESS and set(operator.outputs) == set(graph.outputs):
                # Detections are sorted, so a tiny change reorders them. The search measures what goes in.
                outputs = [*operator.outputs, *operator.operands[:2]]
        if tuple(outputs) == self.parsed.main.outputs:
            return self
        return TFLiteModel(self.parsed.scratch(replace(graph, outputs=tuple(outputs))))

    def scaled(self, scale: float, boxes: tuple[int, int] | None) -> TFLiteModel:
        if self.signatures.indices[1:]:
            raise TargetError("it has several signatures. Leave --scale out.")
        graph = restore_float(self.parsed.main).graph
        for rewrite in REWRITES:
            graph = rewrite(graph)
        graph, share = scaled(graph, scale, has_boxes=boxes is not None)
        return TFLiteModel(
            self.parsed.with_main(with_boxes_enlarged(graph, 1 / share, *boxes) if boxes else graph)
        )

    def standing_in_for(self, main: RunnableModel) -> TFLiteModel:
        assert isinstance(main, TFLiteModel)
        graphs = (named_like(self.parsed.main, main.parsed.main), *self.parsed.graphs[1:])
        return TFLiteModel(replace(main.parsed, graphs=graphs, mapping=self.parsed.mapping))

    def has_state(self, samples: Samples) -> bool:
        return super().has_state(samples) or any(graph.has_state for graph in self.parsed.graphs)


def _squashing_operator(graph: Graph, tensor: Tensor) -> Operator | None:
    while (operator := graph.producers.get(tensor)) and operator.kind in (*RESHAPES, *CONVERSIONS):
        tensor = operator.operands[0]
    return operator if operator and operator.kind in SQUASHING else None


def _table_rows(graph: Graph, tensor: Tensor) -> int | None:
    """The size of the table that an integer input indexes."""
    indices = {tensor}
    for operator in graph.operators:
        if indices.isdisjoint(operator.operands):
            continue
        if operator.kind in ("GATHER", "EMBEDDING_LOOKUP") and len(operator.operands) == 2:
            table = operator.operands[operator.kind == "EMBEDDING_LOOKUP"]
            if table not in indices and table.shape:
                return table.shape[operator.options.get("Axis", 0) % len(table.shape)] or None
        elif operator.kind in (*RESHAPES, "CAST"):
            indices.update(operator.outputs[:1])
    return None


def read_runnable(path: Path) -> Model:
    model = read_model(path)
    graph, made = model.main, {*model.main.inputs}
    for operator in graph.operators:
        unmade = [t for t in operator.operands if t not in made and t in graph.producers]
        if (
            unmade
            or not made.isdisjoint(operator.outputs)
            or any(t.data is not None for t in operator.outputs)
        ):
            raise InputError(f"{path}: its operators are out of order or overlap. Export the model again.")
        made.update(operator.outputs)
    if not graph.inputs or not graph.outputs:
        raise InputError(f"{path}: has no inputs or no outputs, so it cannot be verified. Export it again.")
    if any(tensor not in made and tensor.data is None and not tensor.is_variable for tensor in graph.outputs):
        raise InputError(f"{path}: no operator makes one of its outputs. Export the model again.")
    # The reader keeps such bytes as surrogates, and the runtime's Python side fails on them.
    if any(re.search("[\udc80-\udcff]", tensor.name) for tensor in graph.tensors):
        raise InputError(f"{path}: a tensor's name is not UTF-8. Copy or export the model again.")
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.port().dtype.kind not in "fiub":
            raise InputError(
                f"{path}: port '{tensor.name}' is of type {tensor.type}, which cannot be verified. "
                "Export the model with numeric inputs and outputs."
            )
    if max(tensor.size for tensor in graph.tensors if tensor.data is None) > MAX_ACTIVATION_VALUES:
        raise InputError(
            f"{path}: a tensor is over the limit of {MAX_ACTIVATION_VALUES:,} values. Shrink the input."
        )
    return model
