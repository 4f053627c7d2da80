"""Match the classes that labels name to a model's own numbering."""

from __future__ import annotations

from edgeq.errors import InputError, suggest
from edgeq.formats.samples.stream import Annotations

COCO = [
    "person",
    "bicycle",
    "car",
    "motorcycle",
    "airplane",
    "bus",
    "train",
    "truck",
    "boat",
    "trafficlight",
    "firehydrant",
    "stopsign",
    "parkingmeter",
    "bench",
    "bird",
    "cat",
    "dog",
    "horse",
    "sheep",
    "cow",
    "elephant",
    "bear",
    "zebra",
    "giraffe",
    "backpack",
    "umbrella",
    "handbag",
    "tie",
    "suitcase",
    "frisbee",
    "skis",
    "snowboard",
    "sportsball",
    "kite",
    "baseballbat",
    "baseballglove",
    "skateboard",
    "surfboard",
    "tennisracket",
    "bottle",
    "wineglass",
    "cup",
    "fork",
    "knife",
    "spoon",
    "bowl",
    "banana",
    "apple",
    "sandwich",
    "orange",
    "broccoli",
    "carrot",
    "hotdog",
    "pizza",
    "donut",
    "cake",
    "chair",
    "couch",
    "pottedplant",
    "bed",
    "diningtable",
    "toilet",
    "tv",
    "laptop",
    "mouse",
    "remote",
    "keyboard",
    "cellphone",
    "microwave",
    "oven",
    "toaster",
    "sink",
    "refrigerator",
    "book",
    "clock",
    "vase",
    "scissors",
    "teddybear",
    "hairdrier",
    "toothbrush",
]
UNUSED_COCO_IDS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
PASCAL_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def _spelling(name: str) -> str:
    letters = "".join(filter(str.isalnum, name.lower()))
    return PASCAL_SPELLINGS.get(letters, letters)


def likely_names(model_names: tuple[str, ...], classes: int | None) -> list[tuple[str, ...]]:
    """A model of 90 or 91 classes with no names may number them by COCO's ids, as DETR does."""
    if model_names or classes not in (90, 91):
        return [model_names]
    by_id = list(COCO)
    for unused in UNUSED_COCO_IDS:
        by_id.insert(unused, "unused")
    return [(), tuple(by_id[-classes:])]


def class_numbers(
    annotations: Annotations, model_names: tuple[str, ...], classes: int | None
) -> dict[int, int]:
    """The model's number for each class in the labels. `classes` is how many it has, where that is known."""
    known = [_spelling(name) for name in model_names]
    names = {number: _spelling(name) for number, name in annotations.names.items()}
    if not known and classes == len(COCO) and not annotations.is_numbered:
        # Most detectors with 80 classes are COCO's, and labels often name only a few of those.
        known = COCO if 2 * sum(name in COCO for name in names.values()) > len(names) else []
    if not names and known and len(known) != len(COCO) and set(COCO) <= set(known):
        names = dict(enumerate(COCO))  # the model keeps COCO's unused numbers, and plain labels do not
    by_name = any(name in known for name in names.values())
    in_order = {number: place for place, number in enumerate(sorted(names))}
    numbers = {}
    for number, origin in annotations.first_seen.items():
        label = annotations.names.get(number, number)
        if by_name and names.get(number) not in known:
            hint = suggest(names.get(number, ""), known) if len(known) <= 20 else "Rename or remove it."
            raise InputError(f"{origin}: the model has no class '{label}'. {hint}")
        numbers[number] = (
            known.index(names[number]) if by_name else number if annotations.is_numbered else in_order[number]
        )
        if classes is not None and numbers[number] >= classes:
            raise InputError(
                f"{origin}: class '{label}' is beyond the model's {classes} classes. Number them from 0."
            )
    return numbers
