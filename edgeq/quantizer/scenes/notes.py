"""Tell the user how many scenes the samples hold, and what to add."""

from __future__ import annotations

import numpy as np

from edgeq.formats.samples import Samples
from edgeq.formats.samples.stream import NOT_LOOKED_AT
from edgeq.notes import Note, note, warning

FEW_SCENES = 16
WHAT_TO_ADD = (
    "Add samples from other places and times of day, and of everything that the model must recognise."
)
ONE_SCENE = "the samples that verify show one scene, so the check proves little about any other. {advice}"
SAME_SCENE = (
    "{what} show one scene, which both builds and verifies, so the check proves little about any other. "
    "{advice}"
)


def _counted(scenes: int) -> str:
    return f"{scenes:,} scene" + "s" * (scenes != 1)


def notes_on_compared(samples: Samples) -> list[Note]:
    """For samples that only verify."""
    scenes = samples.scene_count
    if samples.made_up or len(samples) == 1:
        return []
    if samples.effective_scenes < 1.5:
        return [warning("one_scene", ONE_SCENE, advice=WHAT_TO_ADD, scenes=scenes)]
    if scenes < min(FEW_SCENES, len(samples)):
        text = "The {count:,} samples that verify show only {scenes} scenes. {advice}"
        return [note("few_scenes", text, count=len(samples), scenes=scenes, advice=WHAT_TO_ADD)]
    return []


def notes_on_scenes(calibration: Samples, verification: Samples) -> list[Note]:
    if calibration.made_up:
        return notes_on_compared(verification)
    built, checked, shared = calibration.scene_count, verification.scene_count, 0
    if verification.set_aside:
        shared = len(np.setdiff1d(np.intersect1d(calibration.scenes, verification.scenes), [NOT_LOOKED_AT]))
    total = built + checked - shared
    if shared and verification.effective_scenes < 1.5:
        what = "the samples" if total == 1 else "nearly all of the samples"
        return [warning("one_scene", SAME_SCENE, what=what, advice=WHAT_TO_ADD, scenes=total)]
    text = "Built on {built} and verified on {checked}."
    counts = note("scenes", text, built=_counted(built), checked=_counted(checked), scenes=total)
    if remarks := notes_on_compared(verification):
        return [counts, *remarks]
    if total < FEW_SCENES:
        return [counts, note("few_scenes", "Those are few. {advice}", advice=WHAT_TO_ADD, scenes=total)]
    return [counts]
