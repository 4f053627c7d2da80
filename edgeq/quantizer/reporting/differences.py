"""Where a variant departs from its source: the photos that differ most, and the classes that lost most."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from typing import Any

import numpy as np
from PIL import Image

from edgeq.formats.samples.fitting import channel_axis
from edgeq.quality.boxes import PLAUSIBLE, Boxes
from edgeq.quality.class_numbers import COCO
from edgeq.quality.classes import Classes
from edgeq.quality.masks import Masks
from edgeq.quality.task import Outputs, Task, class_name
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.reporting import photos
from edgeq.quantizer.reporting.markup import table
from edgeq.quantizer.verify import Reference
from edgeq.runtime.isolate import isolated

MOST_PHOTOS, MOST_CLASSES, MOST_BOXES = 6, 10, 20
VISIBLE_LOSS = 0.0005  # less would show as no change
# For each metric: a class's own score, and what its examples are.
CLASS_FIGURES = {"map": ("AP", "objects"), "miou": ("IoU", "photos"), "accuracy": ("accuracy", "samples")}
COCO_NAMES = (
    "<p>Neither the model nor the labels name the classes. There are 80, so these are COCO's names; "
    "put a classes.txt beside the labels if they are wrong.</p>"
)


def differences_sections(reference: Reference, model: RunnableModel, name: str) -> str:
    """Empty for a task that has no classes."""
    task = reference.judge.main
    if reference.samples.made_up or not isinstance(task, Boxes | Masks | Classes):
        return ""
    rows = {
        position: row.parts[0]
        for position, row in enumerate(reference.rows_of(model))
        if row.parts and row.parts[0] is not None
    }
    if not rows:
        return ""
    task, guess = _with_names(task, reference)
    classes = _classes_section(task, list(rows.values()), name)
    return _photos_section(task, reference, model, name, rows) + classes + guess


def _with_names(task: Boxes | Masks | Classes, reference: Reference) -> tuple[Boxes | Masks | Classes, str]:
    """A task that knows its classes' names, if they can be found; and a remark, if they are a guess."""
    if task.names:
        return task, ""
    named, labels = copy.copy(task), reference.samples.annotations
    if labels and labels.kind == task.label_kind and labels.names and labels.is_numbered:
        named.names = tuple(labels.names.get(n, f"class {n}") for n in range(max(labels.names) + 1))
    elif isinstance(task, Boxes) and task.layout.class_count == len(COCO):
        named.names = tuple(COCO)
        return named, COCO_NAMES
    return named, ""


def _classes_section(task: Task, rows: Sequence[Any], name: str) -> str:
    losses = [change for change in task.class_changes(rows) if change.before - change.after >= VISIBLE_LOSS]
    # A class with one example swings between 0 and 1, so a loss counts by the root of its examples.
    losses.sort(key=lambda change: (change.after - change.before) * change.examples**0.5)
    score, examples = CLASS_FIGURES[task.metric]
    truth = "the labels" if task.uses_labels else "the source's answers, as there are no labels"
    heading = "<h2>Classes that lost most</h2>"
    if not losses:
        return f"{heading}<p>None lost any {score}, judged by {truth}.</p>"
    cells = (
        (escape(each.name), str(each.examples), *(f"{x:.3f}" for x in (each.before, each.after)))
        for each in losses[:MOST_CLASSES]
    )
    return (
        f"{heading}<p>Judged by {truth}. A loss over few {examples} may be chance, and ranks lower.</p>"
        + table(("class", examples, f"source's {score}", f"{escape(name)}'s {score}"), cells)
    )


def _photos_section(
    task: Task, reference: Reference, model: RunnableModel, name: str, rows: dict[int, Any]
) -> str:
    port = reference.source.inputs[0]
    if channel_axis(port) is None or (isinstance(task, Boxes) and not task.layout.has_places):
        return ""
    differences = {position: task.difference(row) for position, row in rows.items()}
    differing = (position for position in rows if differences[position] > 0)
    positions = sorted(differing, key=lambda position: -differences[position])[:MOST_PHOTOS]
    heading = "<h2>Photos that differ most</h2>"
    if not positions:
        return f"{heading}<p>The two give the same answer on all {len(rows)} photos.</p>"
    worst = replace(reference.samples, indices=reference.samples.indices[positions])

    def draw() -> list[str]:
        pairs = zip(reference.answers(reference.source, worst), reference.answers(model, worst), strict=True)
        return [
            _figure(task, photos.photo_of(worst, position, port), before, after, name)
            for position, (before, after) in enumerate(pairs)
        ]

    key = ""
    if isinstance(task, Boxes):
        key = (
            f' Boxes that score over {PLAUSIBLE:g}: <b class="source">the source\'s are solid</b>, and '
            f'<b class="variant">{escape(name)}\'s are dashed</b>.'
        )
    return (
        f"{heading}<p>Of the {len(rows)} that it was judged on, as the model saw them.{key}</p>"
        f'<div class="figures">{"".join(isolated(draw))}</div>'
    )


def _figure(task: Task, photo: Image.Image, before: Outputs, after: Outputs, name: str) -> str:
    before, after = ([np.nan_to_num(output) for output in answer] for answer in (before, after))
    if isinstance(task, Boxes):
        return _boxes_figure(task, photo, before, after, name)
    if isinstance(task, Masks):
        return _masks_figure(task, photo, before, after, name)
    assert isinstance(task, Classes)
    row = task.compare(task.expect(before, None, 0), after)
    title = f"source: {class_name(task.names, row.before)}; {name}: {class_name(task.names, row.after)}"
    return f"<figure>{photos.panel(photo, title)}</figure>"


def _boxes_figure(task: Boxes, photo: Image.Image, before: Outputs, after: Outputs, name: str) -> str:
    was, now = (found[found[:, 5] > PLAUSIBLE] for found in map(task.detections, (before, after)))
    shapes = photos.box_shapes(photo, was[:MOST_BOXES], task.names, "source")
    shapes += photos.box_shapes(photo, now[:MOST_BOXES], task.names, "variant")
    return f"<figure>{photos.panel(photo, f'source: {len(was)} found; {name}: {len(now)}', shapes)}</figure>"


def _masks_figure(task: Masks, photo: Image.Image, before: Outputs, after: Outputs, name: str) -> str:
    was, now = task.mask(before), task.mask(after)
    changed = (was != now).astype(np.uint8)
    masks = (("source", was), (name, now), (f"{changed.mean():.1%} of the pixels differ", changed))
    panels = "".join(photos.panel(photo, title, overlay=photos.mask_overlay(mask)) for title, mask in masks)
    legend = photos.mask_legend([was, now], task.names)
    return f'<figure class="masks">{panels}<figcaption>{legend}</figcaption></figure>'
