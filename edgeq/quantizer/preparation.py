"""A wrong mean and scale silently ruin a calibration. Labels can show it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeq.errors import InputError
from edgeq.formats.samples import Hints, Samples
from edgeq.formats.samples.stream import Inputs
from edgeq.notes import Note, warning
from edgeq.quality.judge import LABELS_IGNORED, Judge
from edgeq.quantizer.request import Request
from edgeq.quantizer.scenes.pixel_scale import FOR_ANY_COLOURS, USUAL
from edgeq.quantizer.verify import Reference
from edgeq.runtime.isolate import isolated

FIRST_SAMPLES, TRIED_SAMPLES = 8, 32
FAR_BETTER, LEAST_GAIN = 1.25, 0.04
BETTER_PREPARATION = (
    "the source scores {better:.2f} on the labels with {flags}, and {score:.2f} as the samples are prepared "
    "now. {fix}"
)


def _source_score(reference: Reference, samples: Samples, request: Request) -> float:
    """0 where the source does no better than chance."""
    answers = list(reference.answers(reference.source, samples))
    if not any(output.size for answer in answers for output in answer):
        return 0.0  # a detector that gives only what it finds
    evidence = reference.evidence_from(answers, samples)
    try:
        judge = Judge(evidence, request.task)
    except InputError:  # a wrong preparation can make the outputs look like another layout, or like none
        return 0.0
    if not judge.main.uses_labels:
        return 0.0
    expected = [judge.expect(answer, samples.label(n), n) for n, answer in enumerate(answers)]
    return judge.source_score(expected, np.ones(len(expected))) or 0.0


def _flags(hints: Hints) -> str:
    mean, deviation = (" ".join(f"{value:g}" for value in values) for values in hints.normalisation or ())
    return f"--image-mean {mean} --image-std {deviation}" + " --channels bgr" * (hints.channels == "bgr")


def with_preparation_checked(
    notes: Sequence[Note], reference: Reference, request: Request
) -> tuple[Note, ...]:
    """The notes on the samples and the judge's own, after the other usual preparations have been tried."""
    notes = (*notes, *reference.judge.notes_with_score(reference.kept, reference.samples.weights))
    port = reference.source.inputs[0]
    # Answers are held for all of these samples at once.
    samples = reference.samples.first(min(TRIED_SAMPLES, 2 * reference.evidence_count))
    has_labels = samples.annotations is not None or samples.all_labels is not None
    if not (has_labels and samples.pixels and port.dtype.kind == "f") or request.metric:
        return notes
    from edgeq.formats.samples.images import prepared  # Pillow is slow to import

    pixels = {index: samples.pixels(index).astype(np.uint8) for index in samples.indices.tolist()}
    colours = next(iter(pixels.values())).shape[-1]
    usual = USUAL if colours == 3 else FOR_ANY_COLOURS

    def score_with(hints: Hints | None, count: int) -> float:
        def load(index: int) -> Inputs:
            own = samples.load(index)
            return [prepared(pixels[index], port, hints), *own[1:]] if hints else own

        return _source_score(reference, replace(samples, load=load).first(count), request)

    def best_other() -> tuple[float, float, Hints]:
        """Only the best on a few samples is tried on all, and only if it leads there."""
        better, hints = max(
            ((score_with(each, FIRST_SAMPLES), each) for each in usual), key=lambda pair: pair[0]
        )
        score = score_with(None, FIRST_SAMPLES)
        if better <= score > 0:
            return score, better, hints
        return score_with(None, len(samples)), score_with(hints, len(samples)), hints

    score, better, hints = isolated(best_other)
    # The gain must be large, and more than two samples' worth.
    if better > max(FAR_BETTER * score, score + LEAST_GAIN, score + 2 * better / len(samples)):
        are_arrays = any(each.kind == "raw_pixels" for each in notes)
        fix = "Arrays are not normalised, so scale them that way." if are_arrays else "Add those flags."
        fields = {"better": better, "score": score, "flags": _flags(hints), "fix": fix}
        return (*notes, warning("better_preparation", BETTER_PREPARATION, **fields))
    are_right = score > 0 and LABELS_IGNORED not in notes
    return tuple(each for each in notes if not (are_right and each.kind == "raw_pixels"))
