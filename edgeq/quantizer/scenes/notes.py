"""Tell the user how many scenes the samples hold, and what to add."""

from __future__ import annotations

from edgeq.formats.samples import Samples
from edgeq.notes import Note, note, warning
from edgeq.quantizer.scenes.finding import shared_scenes
from edgeq.quantizer.scenes.pixel_scale import PixelScale

FEW_SCENES = 16
ONE = 1.5  # effective scenes: one, and a few stray frames
MOST_SHARED = 0.1  # of the scenes that verify; some unrelated pictures look alike
SHARED_SCENES = (
    "calibration holds {shared} of those that verify, so the quality may be higher than on new scenes. "
    "Keep all samples of one place in --data or in --eval."
)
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
    if samples.made_up:
        return []
    if samples.effective_scenes < ONE:
        return [warning("one_scene", ONE_SCENE, advice=WHAT_TO_ADD, scenes=scenes)]
    if scenes < min(FEW_SCENES, len(samples)):
        text = "The {count:,} samples that verify show only {scenes} scenes. {advice}"
        return [note("few_scenes", text, count=len(samples), scenes=scenes, advice=WHAT_TO_ADD)]
    return []


def notes_on_scenes(calibration: Samples, verification: Samples, scale: PixelScale | None) -> list[Note]:
    if calibration.made_up:
        return notes_on_compared(verification)
    built, checked = calibration.scene_count, verification.scene_count
    shared = min(shared_scenes(calibration, verification, scale), built)
    total = built + checked - shared
    if shared and (verification.set_aside or verification.effective_scenes < ONE):
        what = "the samples" if total == 1 else "most of the samples"
        return [warning("one_scene", SAME_SCENE, what=what, advice=WHAT_TO_ADD, scenes=total)]
    text = "Built on {built} and verified on {checked}."
    counts = note("scenes", text, built=_counted(built), checked=_counted(checked), scenes=total)
    if shared > MOST_SHARED * checked:
        return [counts, warning("shared_scenes", SHARED_SCENES, shared=_counted(shared))]
    if verification.effective_scenes < ONE:
        return [counts, *notes_on_compared(verification)]
    if total < FEW_SCENES or checked < min(FEW_SCENES / 4, len(verification)):
        return [counts, note("few_scenes", "Those are few. {advice}", advice=WHAT_TO_ADD, scenes=total)]
    return [counts]
