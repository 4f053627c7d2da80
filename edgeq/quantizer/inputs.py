"""Open a request's samples, and set some aside for verifying."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.card import FEWEST_SAMPLES
from edgeq.errors import InputError
from edgeq.formats.datasets import splits
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples, made_up_samples
from edgeq.formats.samples.fitting import with_sizes
from edgeq.notes import Note, note
from edgeq.quantizer.conditions import Verifier
from edgeq.quantizer.crops import in_parts
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.missing_inputs import open_samples_for
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.picture_size import runs_on, with_image_size
from edgeq.quantizer.request import Request
from edgeq.quantizer.scenes.alterations import Alterations
from edgeq.quantizer.scenes.finding import SceneFinder, split_by_scene, split_in_time, taking_turns
from edgeq.quantizer.scenes.levels import Levels
from edgeq.quantizer.scenes.notes import notes_on_scenes
from edgeq.quantizer.scenes.pictures import Pictures
from edgeq.quantizer.scenes.pixel_scale import pixel_scale
from edgeq.quantizer.scenes.widening import widened, with_kept
from edgeq.quantizer.verify import Reference
from edgeq.units import format_shape

VERIFICATION_SHARE = 0.25
MOST_SET_ASIDE = 1000
FEWEST_KEPT_ASIDE = FEWEST_SAMPLES * 3 // 2  # mending takes a third, and the rest must still prove a rung
LENGTHS = (256, 2048, 16000)  # for made-up sound, which needs more than the usual size of a free axis
MADE_UP_SAMPLES = 16  # each for calibrating and for verifying


@dataclass(frozen=True, eq=False)
class Inputs:
    calibration: Samples
    verification: Samples
    notes: tuple[Note, ...]
    alterations: Alterations | None = None
    kept_calibration: Samples | None = None  # of the inputs that an application kept
    kept_verification: Samples | None = None

    def to_verify(self, request: Request) -> Samples:
        """Of samples that the user chose for this, every one counts."""
        if self.verification.set_aside or self.verification.made_up:
            return self.verification.first(EFFORT[request.effort].verification_samples)
        return self.verification

    def verifier(self, source: RunnableModel, request: Request) -> Verifier:
        reference = Reference.of(source, self.to_verify(request), request)
        return Verifier(
            reference, self.alterations, EFFORT[request.effort].condition_looks, self.kept_verification
        )

    def to_calibrate(self, widening: float) -> Samples:
        samples = self.calibration
        if self.kept_calibration:
            samples = with_kept(samples, self.kept_calibration)
        return widened(samples, self.alterations, widening) if widening and self.alterations else samples


def hints_for(model: RunnableModel, request: Request) -> Hints:
    hints = with_image_size(model.hints(), model, request)
    hints = replace(hints, resize=request.resize, channels=request.channels)
    gives_masks = request.task == "masks" or (request.task == "auto" and len(model.outputs[0].shape) == 4)
    hints = replace(hints, sample_rate=request.sample_rate or hints.sample_rate, gives_masks=gives_masks)
    if request.image_mean is None and request.image_std is None:
        return hints
    given = (list(request.image_mean or [0.0]), list(request.image_std or [1.0]))
    return replace(hints, normalisation=given, normalised_by="--image-mean and --image-std")


def fingerprint(inputs: list[NDArray[Any]]) -> int:
    """Two checksums, as a cryptographic hash would take a tenth of a fast build."""
    crc, total = 0, 0
    for values in inputs:
        raw = np.ascontiguousarray(values + 0).reshape(-1).view(np.uint8)  # adding 0 makes -0.0 into 0.0
        crc = zlib.crc32(raw.data, crc)
        total += int(raw[: raw.size // 8 * 8].view(np.uint64).sum())
    return total << 32 | crc


def _screened(samples: Samples, path: str, hints: Hints, finder: SceneFinder) -> Samples:
    """Load every sample, which checks it, and drop repeats, since a copy verifies nothing."""
    firsts: dict[int, int] = {}
    for index, inputs in zip(samples.indices.tolist(), samples, strict=True):
        for position, rows in hints.index_limits.items():
            if inputs[position].min() < 0 or inputs[position].max() >= rows:
                raise InputError(
                    f"{path}, sample {index}: an index is outside 0..{rows - 1}. Fix that sample."
                )
        if firsts.setdefault(fingerprint(inputs), index) == index:
            finder.add(index, inputs)
    if len(firsts) == len(samples):
        return samples
    if len(firsts) == 1:
        raise InputError(f"{path}: all {len(samples)} samples are the same. Record real, varied inputs.")
    text = "{count} sample(s) of {file} repeat others, and are left out."
    repeats = note("repeats", text, count=len(samples) - len(firsts), file=Path(path).name)
    return replace(samples, indices=np.array(list(firsts.values())), notes=(*samples.notes, repeats))


def port_change(
    model: RunnableModel, other: RunnableModel, called: str = "the live one", grids: bool = False
) -> str | None:
    """How a model differs from one that it would replace, as an application sees it."""

    def described(ports: tuple[Port, ...]) -> str:
        texts = (f"{format_shape(port.shape, port.free_axes)} {port.dtype.name}" for port in ports)
        scales = (
            f" by {port.scale:.6g} from {port.zero_point}" if grids and port.scale else "" for port in ports
        )
        return ", ".join(map(str.__add__, texts, scales))

    if model.runs_on != other.runs_on:
        return f"This model is of another format than {called}."
    new, old = (f"{described(each.inputs)} to {described(each.outputs)}" for each in (model, other))
    return None if new == old else f"This model maps {new}, but {called} maps {old}."


def checked_samples(path: str, model: RunnableModel, request: Request) -> Samples:
    hints = hints_for(model, request)
    samples = open_samples_for(model, path, hints)
    most_used = EFFORT[request.effort].calibration_samples + MOST_SET_ASIDE
    finder = SceneFinder(samples, pixel_scale(samples, model.inputs[0], hints), most_used)
    distinct = replace(_screened(samples, path, hints, finder), all_scenes=finder.scenes())
    if model.has_state(samples):
        return samples  # a step that repeats another, such as silence, still moves the state
    return distinct if samples.in_sequence else distinct.shuffled()


def _without(calibration: Samples, verification: Samples, path: str) -> Samples:
    verifying = set(map(fingerprint, verification))
    kept = calibration.indices[[fingerprint(inputs) not in verifying for inputs in calibration]]
    if not len(kept):
        raise InputError(f"{path}: holds all of --data's samples, so it cannot verify. Leave --eval out.")
    shared = len(calibration) - len(kept)
    text = "{count} sample(s) of --data are also in --eval, and are left out of calibration."
    notes = [note("shared_samples", text, count=shared)] if shared else []
    return replace(calibration, indices=kept, notes=(*calibration.notes, *notes))


def _mixed(samples: Samples, model: RunnableModel) -> Samples:
    """A low effort takes only the first samples, and those must not all be from one moment."""
    if model.has_state(samples):
        return samples
    return taking_turns(samples.shuffled() if samples.in_sequence else samples)


def _made_up(model: RunnableModel, request: Request) -> Samples:
    """A free axis takes the first length that the model can run on."""
    hints, count = hints_for(model, request), 2 * MADE_UP_SAMPLES
    usual = made_up_samples(model.inputs, count, hints)
    if not any(port.free_axes for port in model.inputs):
        return usual
    longer = (
        made_up_samples([with_sizes(port, size) for port in model.inputs], count, hints) for size in LENGTHS
    )
    runnable = (samples for samples in (usual, *longer) if runs_on(model, samples))
    return next(runnable, usual)


def split(
    samples: Samples, model: RunnableModel, share: float = VERIFICATION_SHARE
) -> tuple[Samples, Samples]:
    """The rest, and a share that is set aside."""
    wanted = min(max(round(len(samples) * share), 1), MOST_SET_ASIDE)
    if samples.in_sequence or model.has_state(samples):
        # Neighbouring frames are too alike to verify each other, even from a camera that moves.
        return split_in_time(samples, wanted)
    return split_by_scene(samples, wanted)


def _split(model: RunnableModel, request: Request, fewest_aside: int) -> tuple[Samples, Samples]:
    """Samples to calibrate and search on, and others to verify on. Made-up ones fill in for absent ones."""
    if not request.data:
        verification = compared_samples(model, replace(request, data=request.eval))
        return _made_up(model, request).first(MADE_UP_SAMPLES), verification
    data, validation = splits(Path(request.data))
    samples = checked_samples(str(data), model, request)
    if other := request.eval or (validation and str(validation)):
        verification = _validation_of(other, model, request)
        return _mixed(_without(samples, verification, other), model), verification
    if len(samples) < 2:
        raise InputError(f"{request.data}: one sample cannot both calibrate and verify. Give a few dozen.")
    rest, aside = split(samples, model, max(VERIFICATION_SHARE, min(fewest_aside / len(samples), 0.5)))
    return _mixed(rest, model), replace(_mixed(aside, model), set_aside=True)


def a_few_samples(model: RunnableModel, request: Request, count: int) -> Samples:
    """Without reading the others."""
    if not (given := request.data or request.eval or request.kept):
        return _made_up(model, request).first(count)
    data = str(splits(Path(given))[0])
    return open_samples_for(model, data, hints_for(model, request)).shuffled().first(count)


def _validation_of(path: str, model: RunnableModel, request: Request) -> Samples:
    data, validation = splits(Path(path))
    return checked_samples(str(validation or data), model, request)


def compared_samples(model: RunnableModel, request: Request) -> Samples:
    if request.data:
        return _validation_of(request.data, model, request)
    return _made_up(model, request).after(MADE_UP_SAMPLES)


def alterations_for(model: RunnableModel, samples: Samples, request: Request) -> Alterations | None:
    """None for samples that have no light or level to alter."""
    if samples.made_up:
        return None
    if scale := pixel_scale(samples, model.inputs[0], hints_for(model, request)):
        return Pictures(scale, samples)
    levels = Levels(model.inputs, samples)
    return levels if levels.conditions else None


def open_inputs(model: RunnableModel, request: Request) -> Inputs:
    fewest_aside = 0
    if request.kept and not request.data:
        # Few large inputs fit in their limit, and nobody can be asked for more.
        request, fewest_aside = replace(request, data=request.kept, kept=None), FEWEST_KEPT_ASIDE
    calibration, verification = _split(model, request, fewest_aside)
    alterations = alterations_for(model, verification if calibration.made_up else calibration, request)
    scale = alterations.scale if isinstance(alterations, Pictures) else None
    notes = (*calibration.notes, *verification.notes, *notes_on_scenes(calibration, verification, scale))
    inputs = Inputs(in_parts(calibration, model), verification, tuple(dict.fromkeys(notes)), alterations)
    if not request.kept:
        return inputs
    rest, aside = split(checked_samples(request.kept, model, request), model)
    kept = in_parts(_mixed(rest, model), model)
    return replace(inputs, kept_calibration=kept, kept_verification=_mixed(aside, model))
