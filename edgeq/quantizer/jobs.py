"""The entry points that run in a child process. `request.py` states their contracts."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeq.card import FLOAT
from edgeq.errors import EdgeqError, InputError
from edgeq.files import write_atomically
from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.inputs import checked_samples, open_inputs, open_model, port_change
from edgeq.quantizer.pipeline import make_variant
from edgeq.quantizer.recipe import RecipeFile, read_recipe
from edgeq.quantizer.reporting.summary import notes_on, saved_recipe, weight_shares
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite.builder import ModelBuilder
from edgeq.quantizer.tflite.describe import describe, stored_precision
from edgeq.quantizer.tflite.plan import Planner
from edgeq.quantizer.verify import Reference, card_for
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.timing import Timing

Document = dict[str, Any]
Emit = Callable[[Document], None]

LABELS_IGNORED = (
    "Warning: the source gets the labels right no more often than chance, so quality is agreement instead. "
    "Check the labels' numbering and the samples' preparation."
)


def _source_card(bench: ModelBuilder, timing: Timing) -> Document:
    quality = bench.reference.quality_of(bench.reference.outputs)
    return card_for(FLOAT, FLOAT, bench.inputs.path.stat().st_size, quality, timing).to_json()


def _source_outcome(bench: ModelBuilder) -> Document:
    (timing,) = bench.reference.time([bench.inputs.path], bench.effort.timing_s)
    return {"built": FLOAT, "card": _source_card(bench, timing), "recipe": None, "notes": []}


def _variant_outcome(planner: Planner, output: Path, report: str | None, is_last: bool) -> Document:
    bench, precision = planner.bench, planner.precision
    source, seconds = bench.inputs.path, bench.effort.timing_s
    # Taking turns is fairer, but holds both models in memory at once.
    early = bench.reference.time([source], seconds) if bench.request.effort == "fast" else []
    variant = make_variant(planner)
    if is_last and not report:
        bench.forget()  # timing loads the source as well, and is the job's peak of memory
    bench.context.progress("timing", 0, 0)
    contenders: list[bytes | Path] = [variant.content] if early else [source, variant.content]
    source_timing, timing = *early, *bench.reference.time(contenders, seconds)
    card = card_for(precision, precision, len(variant.content), variant.quality, timing)
    notes = notes_on(planner, variant)
    write_atomically(output, variant.content)
    if report:
        from edgeq.quantizer.reporting.report import write_report

        write_report(Path(report), planner, variant, [*bench.inputs.notes, *notes])
    return {
        "built": precision,
        "card": card.to_json(),
        "source_card": _source_card(bench, source_timing),
        "source_latency_ms": source_timing.latency_ms,
        "weights": weight_shares(planner, variant.recipe),
        "recipe": saved_recipe(planner, variant.recipe),
        "notes": notes,
    }


def build(
    emit: Emit,
    request: Document,
    outputs: dict[str, str | None],
    reports: dict[str, str] | None = None,
    enough: float | None = None,
) -> Document:
    asked = Request(**request)
    recipe_file = read_recipe(Path(asked.recipe)) if asked.recipe else RecipeFile()
    building = ""

    def progress(stage: str, done: int, total: int) -> None:
        emit({"stage": f"{building}: {stage}" if building else stage, "done": done, "total": total})

    progress("reading samples", 0, 0)
    bench = ModelBuilder(open_inputs(asked), asked, progress)
    outcomes = []
    for building, output in outputs.items():
        try:
            if output is None or building == FLOAT:
                outcomes.append(_source_outcome(bench))
            else:
                planner = Planner(bench, building, recipe_file)
                outcomes.append(
                    _variant_outcome(
                        planner,
                        Path(output),
                        (reports or {}).get(building),
                        len(outcomes) + 1 == len(outputs),
                    )
                )
        except EdgeqError as error:
            outcomes.append({"refused": building, "reason": str(error), "exit_code": error.exit_code})
        emit(outcomes[-1])
        if enough is not None and "card" in outcomes[-1] and outcomes[-1]["card"]["quality"] >= enough:
            break
    return {
        "outcomes": outcomes,
        "notes": [*bench.inputs.notes, *[LABELS_IGNORED] * bench.reference.ignores_labels],
    }


def check(emit: Emit, request: Document, replaces: str | None = None) -> Document:
    asked = Request(**request)
    inputs = open_inputs(asked)
    Reference(inputs.model, inputs.path, inputs.verification.first(1), asked.threads)
    real = (samples for samples in (inputs.calibration, inputs.verification) if not samples.made_up)
    change = None
    with suppress(InputError):  # a damaged live model is no reason to refuse its replacement
        change = replaces and port_change(inputs.model, read_model(Path(replaces)))
    return {"samples": sum(map(len, real)), "notes": list(inputs.notes), "port_change": change}


def compare(emit: Emit, request: Document, others: list[str]) -> Document:
    asked = Request(**request)
    paths = [Path(path) for path in (asked.model, *others)]
    source, *models = map(open_model, paths)
    for path, model in zip(paths[1:], models, strict=True):
        shapes = [
            [[port.shape for port in ports] for ports in (m.main.inputs, m.main.outputs)]
            for m in (source, model)
        ]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{path}: its inputs or outputs differ from {paths[0].name}'s. Compare variants of one model."
            )
    inputs = open_inputs(replace(asked, data=None, eval=None))
    samples = checked_samples(asked.data, source, asked) if asked.data else inputs.verification
    reference = Reference(source, paths[0], samples, asked.threads)
    qualities = [reference.quality_of(reference.outputs)]
    for done, (path, model) in enumerate(zip(paths[1:], models, strict=True)):
        emit({"stage": f"running {path.name}", "done": done, "total": len(models)})
        try:
            qualities.append(reference.quality_of(reference.outputs_of(model, path)))
        except ModelRefused as error:
            raise InputError(f"{path}: this runtime cannot run it ({error}). Leave it out.") from None
    timings = reference.time(paths, EFFORT[asked.effort].timing_s)
    unique = len({path.name for path in paths}) == len(paths)
    cards = [
        card_for(
            path.name if unique else str(path), stored_precision(model), path.stat().st_size, quality, timing
        ).to_json()
        for path, model, quality, timing in zip(paths, (source, *models), qualities, timings, strict=True)
    ]
    return {"cards": cards, "notes": [*samples.notes, *[LABELS_IGNORED] * reference.ignores_labels]}


def inspect(emit: Emit, model: str) -> Document:
    return describe(read_model(Path(model)), Path(model).stat().st_size)
