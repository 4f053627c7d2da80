import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples.stream import Annotations
from edgeq.quality.average_precision import match, mean_average_precision
from edgeq.quality.box_layouts import find_layouts
from edgeq.quality.class_numbers import class_numbers
from edgeq.quality.task import Evidence
from tests.quality.judging import answers, judge, judge_of, noise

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
    boxes, scores, classes = best(boxes, scores)
    return [corners(boxes)[..., [1, 0, 3, 2]], classes[..., 0], scores[..., 0], np.full(PHOTOS, 10)]


def best(boxes, scores, count=10):
    """Centres, scores and classes, by falling score."""
    order = np.argsort(-scores.max(-1))[:, :count, None]
    boxes, scores = (np.take_along_axis(x, order, 1) for x in (boxes, scores))
    return boxes, scores.max(-1, keepdims=True), scores.argmax(-1)[..., None]


def joined(*columns):
    return [np.concatenate([np.broadcast_to(x, (PHOTOS, *np.shape(x)[-2:])) for x in columns], -1)]


def final_rows(boxes, scores, *more):
    boxes, scores, classes = best(boxes, scores)
    return joined(corners(boxes) * SIDE, scores, classes, *more)


def padded_rows(boxes, scores):
    return [np.pad(final_rows(boxes, scores)[0][:, :CLASSES], ((0, 0), (0, 297), (0, 0)))]


def rotated_rows(boxes, scores):
    boxes, scores, classes = best(boxes, scores)
    return joined(boxes[..., [0, 1, 3, 2]] * SIDE, scores, classes, np.full((10, 1), np.pi / 2))


def rotated_anchors(boxes, scores):
    return yolo_v8(boxes[..., [0, 1, 3, 2]], joined(scores, np.full((ANCHORS, 1), np.pi / 2))[0], SIDE)


def reordered(*columns):
    """Of final rows, with the picture's number as column 6."""
    return lambda *found: [final_rows(*found, np.zeros((10, 1)))[0][..., list(columns)]]


def three_lists(boxes, scores):
    boxes, scores, classes = best(boxes, scores)
    return [classes[..., 0], corners(boxes) * SIDE, scores[..., 0]]


def counted_lists(boxes, scores):
    """What lies beyond the count is no box."""
    classes, boxes, scores = three_lists(boxes, scores)
    return [np.full((PHOTOS, 1), CLASSES), boxes, np.where(scores > 0.5, scores, 1), classes]


def detr(boxes, scores):
    return [np.log(joined(scores, 1 - scores.sum(-1, keepdims=True))[0]) + 5, boxes]


def yolox(boxes, scores):
    """The objects lie on the last cells of the coarsest grid."""
    cells = np.indices((10, 10))[::-1].reshape(2, -1).T[-ANCHORS:]
    codes = np.concatenate([boxes[..., :2] * 10 - cells, np.log(boxes[..., 2:] * 10)], -1)
    return [np.pad(yolo_v5(codes, scores)[0], ((0, 0), (2100 - ANCHORS, 0), (0, 0)))]


LAYOUTS = {
    "final rows": final_rows,
    "padded with zeros": padded_rows,
    "with a mask's coefficients": lambda *found: final_rows(*found, np.sin(np.arange(320)).reshape(10, 32)),
    "RT-DETR": lambda *found: joined(*best(*found)),
    "rotated rows": rotated_rows,
    "rotated anchors": rotated_anchors,
    "YOLO-NAS, flat": reordered(6, 0, 1, 2, 3, 4, 5),
    "YOLOv7": reordered(6, 0, 1, 2, 3, 5, 4),
    "PaddleDetection": reordered(5, 4, 0, 1, 2, 3),
    "D-FINE": three_lists,
    "YOLO-NAS, with a count": counted_lists,
    "DETR": detr,
    "YOLOX": yolox,
    "separate, with scores rounded to 0": lambda boxes, scores: [
        np.pad(scores.round(2), ((0, 0), (0, 0), (0, 3))),
        corners(boxes),
    ],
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
    arrays = LAYOUTS[layout](*scene(**changes))
    has_integers = layout != "post-processed"
    return [x[:, None].astype(x.dtype if has_integers and x.dtype == int else np.float32) for x in arrays]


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


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "y first" not in name])
def test_each_layout_gives_its_final_boxes_with_no_labels_to_go_by(layout):
    given = answers(outputs(layout))
    found = find_layouts(Evidence(given, PICTURE), asked=False)[0].detections(given[0])
    found, truth = (x[np.argsort(x[:, 4])] for x in (found[found[:, 5] > 0.5], labels().load(0)))
    assert found[:, :5] == pytest.approx(truth[:, :5], abs=1e-5)


def test_rows_may_differ_in_number_and_be_none():
    given = [[rows[0, : n % 4]] for n, rows in enumerate(outputs("YOLO-NAS, flat")[0])]
    layout = find_layouts(Evidence(given, PICTURE), asked=False)[0]
    assert [len(layout.detections(answer)) for answer in given[:4]] == [0, 1, 2, 3]


def test_a_photo_in_which_the_source_finds_nothing_is_judged_too():
    variant = list(outputs("YOLO-NAS, flat")[0][:, 0])
    source = [rows[: 3 * (n % 2)] for n, rows in enumerate(variant)]
    made, expected = judge_of([source], inputs=PICTURE, annotations=labels())
    assert made.source_score(expected, np.ones(PHOTOS)) == pytest.approx(0.5, abs=0.01)
    assert judge([source], [variant], inputs=PICTURE, annotations=labels()).value == 1


def test_a_doubtful_reading_is_told_and_labels_settle_it():
    # These large boxes are given by centre and size, and would be sound as corners too.
    boxes = np.random.default_rng(0).uniform([0.4, 0.4, 0.6, 0.6], [0.5, 0.5, 0.8, 0.8], (PHOTOS, 1, 4))
    source = [joined(boxes, [[0.9, 1]])[0][:, None]]
    truth = Annotations("boxes", lambda n: np.hstack([corners(boxes[n]), [[1, 0]]]), {1: "a.txt"})
    made, _ = judge_of(source, inputs=PICTURE)
    assert "but may be final boxes by their centres" in made.notes[-1].text
    for facts in ({"annotations": truth}, {"metadata": {"head": "RTDETRDecoder"}}):
        made, _ = judge_of(source, inputs=PICTURE, **facts)
        assert made.main.detections([source[0][0]])[:, :4] == pytest.approx(corners(boxes[0]))
        assert [each.kind for each in made.notes] == ["task"]
    assert [each.kind for each in judge_of(outputs("final rows"), inputs=PICTURE)[0].notes] == ["task"]


def test_metadata_says_which_columns_are_classes():
    boxes, scores = scene()
    source = [yolo_v8(boxes, joined(scores, boxes)[0])[0][:, None]]  # two points in 0..1 follow
    stated = {"task": "pose", "names": "{0: 'cat', 1: 'dog', 2: 'fox'}"}
    made, _ = judge_of(source, task="boxes", inputs=PICTURE, metadata=stated)
    assert made.main.layout.class_count == CLASSES
    for names, classes in (("['a', 'b', 'c']", 3), ("['a', 'b', 'c', 'd']", 4)):
        made, _ = judge_of(outputs("YOLOv5"), inputs=PICTURE, metadata={"task": "detect", "names": names})
        assert made.main.layout.class_count == classes


@pytest.mark.parametrize(("classes", "stop_sign"), [(91, 13), (90, 12), (91, 11)])
def test_labels_tell_whether_a_model_keeps_coco_s_unused_ids(classes, stop_sign):
    boxes, scores = scene()
    wide = np.full((PHOTOS, ANCHORS, classes), 1e-6)
    wide[..., stop_sign] = scores.max(-1)
    truth = Annotations(
        "boxes", lambda n: labels().load(n) * [1, 1, 1, 1, 0, 0] + np.eye(6)[4] * 11, {11: ""}
    )
    made, expected = judge_of([x[:, None] for x in detr(boxes, wide)], inputs=PICTURE, annotations=truth)
    assert made.source_score(expected, np.ones(PHOTOS)) == pytest.approx(1)


@pytest.mark.parametrize("background", [0, 1])
def test_the_search_sees_the_first_class_that_enters_post_processing(background):
    scores = np.pad(scene()[1], ((0, 0), (0, 0), (background, 0)))
    entering = [np.zeros((PHOTOS, 1, ANCHORS, 4)), scores[:, None]]
    source = [*outputs("post-processed"), *entering]

    def noise_with(scale, codes, scores):
        stated = {"num_classes": "3.0", **{f"{axis}_scale": scale for axis in "yxhw"}}
        return noise(source, [*source[:4], codes, scores], inputs=PICTURE, metadata=stated)

    assert noise_with("1", entering[0], entering[1] * (np.arange(3 + background) != background)) > 0.3
    moved = (entering[0] + 0.01, entering[1])
    assert noise_with("1", *moved) == pytest.approx(100 * noise_with("10", *moved), rel=0.02)


def test_a_text_recogniser_is_no_detector():
    steps = np.eye(200, dtype=np.float32)[np.random.default_rng(0).integers(2, size=(PHOTOS, 1, 8)) * 7]
    assert not find_layouts(Evidence(answers([steps * 0.9 + 1e-4]), PICTURE), asked=False)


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
