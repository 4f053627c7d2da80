"""The size at which pictures are given to an input that leaves it free."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from edgeq.formats.datasets import splits
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples, made_up_samples
from edgeq.formats.samples.fitting import at_image_size, channel_axis, require_image_size, size_of
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.request import Request
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.isolate import isolated
from edgeq.runtime.outputs import real_outputs

Size = tuple[int, int]  # width and height

LONGEST_SIDE = 1280  # a camera's full size would exhaust a small device, and no application uses it
STEPS = (1, 8, 16, 32, 64, 128)  # a model that joins maps needs sides that its strides divide
USUAL_SIDES = (96, 224, 256, 320, 416, 512, 640)  # for one that runs at a single size, and does not say so
CHANGE = "; --image-size changes it"


def with_image_size(hints: Hints, model: RunnableModel, request: Request) -> Hints:
    """From the user, else the model's metadata, else the photos. `hints` are the model's own."""
    port = model.inputs[0]
    if request.image_size:
        require_image_size(model.inputs, request.image_size)
        return replace(hints, image_size=request.image_size, sized_by="from --image-size")
    if channel_axis(port) is None or not port.free_axes:
        return replace(hints, image_size=None)
    stated = size_of(port, port.shape)  # TFLite keeps a size beside a free axis
    if hints.image_size or min(stated) > 1:
        return replace(
            hints, image_size=hints.image_size or stated, sized_by=f"from the model's metadata{CHANGE}"
        )
    size, origin = _from_photos(model, request.data or request.eval)
    return replace(hints, image_size=size, sized_by=origin + CHANGE)


@lru_cache(maxsize=1)  # a job asks for each of its sets of samples
def _from_photos(model: RunnableModel, data: str | None) -> tuple[Size | None, str]:
    if not data or Path(data).suffix.lower() in (".npz", ".npy"):
        return None, ""
    from edgeq.formats.samples.photo_size import usual_photo_size  # Pillow is slow to import

    if (own := usual_photo_size(splits(Path(data))[0])) is None:
        return None, ""
    port = model.inputs[0]
    width, height = _in_proportion(port, own)
    rounded = [(step * max(round(width / step), 1), step * max(round(height / step), 1)) for step in STEPS]
    tried = (*rounded, *((side, side) for side in USUAL_SIDES))
    sizes = list(dict.fromkeys(size_of(port, at_image_size([port], size)[0].shape) for size in tried))
    samples = ((size, made_up_samples(model.inputs, 1, Hints(image_size=size))) for size in sizes)
    size = next((size for size, sample in samples if runs_on(model, sample)), sizes[0])
    if size == own:
        return size, "the photos' usual size"
    return size, f"fitted to the model from the photos' usual {own[0]}x{own[1]}"


def _in_proportion(port: Port, photo: Size) -> tuple[float, float]:
    """Where one side is fixed, as a text recogniser's height is, the other follows it."""
    fixed = [side / own for side, own in zip(size_of(port, port.shape), photo, strict=True) if side > 1]
    scale = fixed[0] if fixed else min(LONGEST_SIDE / max(photo), 1)
    return max(photo[0] * scale, 2), max(photo[1] * scale, 2)


def runs_on(model: RunnableModel, samples: Samples) -> bool:
    with suppress(ModelRefused):
        return bool(
            isolated(lambda: next(real_outputs(model.for_judging().loadable(), model.inputs, samples)))
        )
    return False
