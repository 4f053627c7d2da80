import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples.stream import Annotations
from edgeq.quality.average_precision import match, mean_average_precision
from edgeq.quality.class_numbers import class_numbers
from tests.quality.judging import answers, judge, judge_of

PHOTOS, ANCHORS, CLASSES, SIDE = 24, 64, 3, 320
PICTURE = [Port("image", (1, SIDE, SIDE, 3), np.dtype(np.float32))]


def scene(shift=0.0, sureness=0.9):
    """One box at each of 8×8 anchors, three of which hold an object in each photo."""
    rng = np.random.default_rng(0)
    centres = (np.indices((8, 8)).reshape(2, -1).T + 0.5) / 8
    boxes = np.tile(np.hstack([centres + shift, np.full((ANCHORS, 2), [0.1, 0.08])]), (PHOTOS, 1, 1))
    scores = rng.uniform(0, 0.002, (PHOTOS, ANCHORS, CLASSES))
    for photo in scores:
        photo[rng.choice(ANCHORS, CLASSES, replace=False), range(CLASSES)] = sureness * rng.uniform(0.9, 1, 3)
    return boxes, scores


def corners(boxes):
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def yolo_v5(boxes, scores, side=1):
    objectness = scores.max(-1, keepdims=True)
    return [np.concatenate([boxes * side, objectness, scores / objectness], -1)]


def yolo_v8(boxes, scores, side=1):
    return [np.concatenate([boxes * side, scores], -1).transpose(0, 2, 1)]


def post_processed(boxes, scores):
    best = np.argsort(-scores.max(-1))[:, :10, None]
    boxes, scores = (np.take_along_axis(x, best, 1) for x in (corners(boxes), scores))
    return [boxes[..., [1, 0, 3, 2]], scores.argmax(-1), scores.max(-1), np.full(PHOTOS, 10)]


LAYOUTS = {
    "YOLOv5": yolo_v5,
    "YOLOv5 in pixels": lambda *found: yolo_v5(*found, SIDE),
    "YOLOv8": yolo_v8,
    "YOLOv8 in pixels": lambda *found: yolo_v8(*found, SIDE),
    "post-processed": post_processed,
    "separate corners": lambda boxes, scores: [corners(boxes), scores],
    "separate, y first": lambda boxes, scores: [corners(boxes)[..., [1, 0, 3, 2]], scores],
    "separate centres and logits": lambda boxes, scores: [np.log(scores / (1 - scores)), boxes],
}


def outputs(layout, **changes):
    return [x[:, None].astype(np.float32) for x in LAYOUTS[layout](*scene(**changes))]


def labels(classes=range(CLASSES)):
    boxes, scores = scene()

    def load(photo):
        rows, numbers = np.nonzero(scores[photo] > 0.5)
        return np.column_stack([corners(boxes[photo, rows]), numbers, np.zeros(len(rows))])

    return Annotations("boxes", load, dict.fromkeys(classes, "a.txt, line 3"))


def test_map_is_that_of_pycocotools():
    coco, evaluation = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    rng, photos, true, detected = np.random.default_rng(0), [], [], []

    def entry(photo, row, **more):
        box = [*row[:2], *(row[2:4] - row[:2])]
        return {"image_id": photo, "category_id": int(row[4]), "bbox": box, "area": box[2] * box[3]} | more

    for photo in range(40):
        count = rng.integers(0, 7)
        boxes = corners(rng.uniform([0, 0, 20, 20], [200, 200, 90, 90], (count, 4)))
        truth = np.column_stack([boxes, rng.integers(0, 4, count), rng.uniform(size=count) < 0.15])
        found = np.vstack([truth, truth, [[0, 0, 50, 50, 4, 0]]])  # with repeats, and a class that is absent
        found[:, :4] += rng.normal(0, 3, (len(found), 4))
        found[:, 5] = rng.uniform(size=len(found))
        photos.append(match(found[np.argsort(-found[:, 5])], truth))
        true += [entry(photo, row, iscrowd=int(row[5])) for row in truth]
        detected += [entry(photo, row, score=row[5]) for row in found]
    dataset = coco.COCO()
    dataset.dataset = {
        "info": {},
        "images": [{"id": photo} for photo in range(40)],
        "categories": [{"id": number} for number in range(5)],
        "annotations": [each | {"id": number} for number, each in enumerate(true, 1)],
    }
    dataset.createIndex()
    theirs = evaluation.COCOeval(dataset, dataset.loadRes(detected), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    assert 0.2 < theirs.stats[0] < 0.8
    assert mean_average_precision(photos, np.ones((40, 1)))[0] == pytest.approx(theirs.stats[0], abs=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised_and_keeps_the_same_map(layout):
    source = outputs(layout)
    assert judge(source, source, inputs=PICTURE).metric == "map"
    # Moved so, each box overlaps its label by 0.63, which passes 3 of the 10 thresholds.
    quality = judge(source, outputs(layout, shift=0.0107), inputs=PICTURE, annotations=labels())
    assert (quality.value, quality.basis, quality.samples) == (0.3, "labels", PHOTOS)


def test_without_labels_a_small_move_costs_little_and_a_large_one_much():
    source = outputs("YOLOv5")
    same, near, far = (judge(source, outputs("YOLOv5", shift=x), inputs=PICTURE) for x in (0, 0.0005, 0.02))
    assert (same.value, same.basis) == (1, "agreement") and near.value > 0.95 and far.value < 0.3


def test_small_offsets_from_anchors_are_not_taken_for_corners():
    _, scores = scene()
    # As BlazeFace gives them: in pixels, and a little more often positive than not.
    boxes = np.random.default_rng(0).normal([1.5, 1.5, 37, 37], 4, (PHOTOS, ANCHORS, 4))
    made, _ = judge_of([x[:, None].astype(np.float32) for x in (boxes, scores)], inputs=PICTURE)
    assert "anchors_unknown" in [each.kind for each in made.notes]


def test_samples_with_nothing_to_detect_prove_nothing():
    source = outputs("YOLOv8", sureness=0.01)
    assert "nothing_to_find" in [each.kind for each in judge_of(source, inputs=PICTURE)[0].notes]
    assert judge(source, source, inputs=PICTURE).low == 0


def test_the_class_that_is_lost_is_named():
    boxes, scores = scene()
    names = ("cat", "dog", "fox")
    made, expected = judge_of(outputs("YOLOv8"), inputs=PICTURE, annotations=labels(), class_names=names)
    blind_to_dogs = answers([yolo_v8(boxes, scores * [1, 0, 1])[0][:, None]])
    rows = [row.parts[0] for row in map(made.compare, expected, blind_to_dogs)]
    changes = {each.name: (each.examples, each.before, each.after) for each in made.main.class_changes(rows)}
    assert changes == {"cat": (PHOTOS, 1, 1), "dog": (PHOTOS, 1, 0), "fox": (PHOTOS, 1, 1)}


def test_a_class_that_the_model_lacks_is_refused_with_its_line():
    with pytest.raises(InputError, match=r"a\.txt, line 3: class '7' is beyond the model's 3"):
        judge_of(outputs("YOLOv8"), inputs=PICTURE, annotations=labels([0, 7]))


def test_classes_are_matched_by_name_where_the_numbers_are_a_dataset_s_own():
    seen = {3: "a.json, line 1", 18: "a.json, line 9"}
    named = Annotations("boxes", np.zeros, seen, {3: "Car", 18: "dog"}, is_numbered=False)
    assert class_numbers(named, (), 80) == {3: 2, 18: 16}
    assert class_numbers(named, ("dog", "car"), 2) == {3: 1, 18: 0}
    with pytest.raises(InputError, match="line 9: the model has no class 'dog'"):
        class_numbers(named, ("car", "bus"), 2)
