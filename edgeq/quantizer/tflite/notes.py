"""The notes that only a TFLite variant can have."""

from __future__ import annotations

from collections import Counter

from edgeq.notes import Note, note, warning
from edgeq.quantizer.backend import Candidate
from edgeq.quantizer.layer import FLOAT_LAYER, Layer
from edgeq.quantizer.plan import BRANCHES
from edgeq.quantizer.tflite.float_graph import TFLiteGraph
from edgeq.quantizer.tflite.graph.operators import CONVERSIONS
from edgeq.quantizer.tflite.lowering.folding import FOLDED_KINDS
from edgeq.quantizer.tflite.model import TFLiteModel

FOLDED = note(
    "folded",
    "The first layers take several pixels at once. Keep the input's height and width as they are, since "
    "other sizes fail or give wrong answers. The recipe's 'fold' asks for this.",
)


def _is_folded(graph: TFLiteGraph, candidate: Candidate) -> bool:
    """Folding is the only step that adds a RESHAPE."""
    assert isinstance(candidate.model, TFLiteModel)
    before, after = (
        sum(operator.kind == "RESHAPE" for each in model.graphs for operator in each.operators)
        for model in (graph.signatures.model, candidate.model.parsed)
    )
    return after > before


def notes_on(
    graph: TFLiteGraph, candidate: Candidate, default: Layer, strict: bool, ruled: bool
) -> list[Note]:
    operators = [operator for operator in graph.whole.operators if operator.kind not in CONVERSIONS]
    recipe, plan = candidate.recipe, candidate.recipe.plan
    notes = []
    if others := Counter(operator.label for operator in operators if operator.name not in plan):
        listed = ", ".join(f"{count} × {label}" for label, count in others.items())
        notes.append(note("unchanged", "Left as they are: {operators}.", operators=listed))
    if ruled and graph.network.weighted and all(layer.weights != default.weights for layer in plan.values()):
        text = "the recipe's rules leave no layer with {weights} weights. Edit or delete them."
        notes.append(warning("overruled", text, weights=default.weights))
    signatures = graph.signatures
    if copied := [each.key for each in signatures.model.signatures if each.graph not in signatures.indices]:
        text = "Copied unchanged, for having no weights or needing custom operators: the signature(s) {keys}."
        notes.append(note("signatures_copied", text, keys=", ".join(copied)))
    if any(operator.kind == "IF" for operator in operators):
        notes.append(BRANCHES)
    if recipe.ranges == "source":
        text = "The source's own activation ranges did better than calibration, and are kept."
        notes.append(note("source_ranges", text))
    if recipe.fold in FOLDED_KINDS and _is_folded(graph, candidate):
        notes.append(FOLDED)
    elif recipe.fold in FOLDED_KINDS:
        notes.append(note("not_folded", "No int8 layer of this model gains by folding, so none is folded."))
    in_float = {
        operator.label
        for operator in operators
        if not plan.get(operator.name, FLOAT_LAYER).is_static
        and any(tensor.is_float_activation for tensor in (*operator.operands, *operator.outputs))
    }
    if strict and default.is_static and in_float:
        text = "{operators} still compute in float, which an int8-only accelerator cannot."
        notes.append(warning("float_under_strict", text, operators=", ".join(sorted(in_float))))
    return notes
