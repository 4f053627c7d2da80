"""Photos with boxes or masks, in each layout that people keep them in."""

import json

import numpy as np
import pytest
from PIL import Image

from edgeq.errors import InputError
from edgeq.formats.datasets import splits
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, open_samples
from edgeq.store.arrival import samples_sha256

PORT = Port("image", (1, 40, 40, 3), np.dtype(np.float32))
RAW = ([0.0], [1.0])
# In a photo of 80×40, the dog is the red rectangle from (30, 10) to (50, 30). The second photo is empty.
DOG = [0.375, 0.25, 0.625, 0.75]
YOLO = "1 0.5 0.5 0.25 0.5\n"
VOC = """<annotation>
<size><width>80</width><height>40</height></size>
<object><name>dog</name>
<bndbox><xmin>30</xmin><ymin>10</ymin><xmax>50</xmax><ymax>30</ymax></bndbox></object>
</annotation>
"""
COCO = {
    "images": [{"id": 7, "file_name": "a.png", "width": 80, "height": 40}, {"id": 8, "file_name": "b.png"}],
    "categories": [{"id": 5, "name": "cat"}, {"id": 9, "name": "dog"}],
    "annotations": [{"image_id": 7, "category_id": 9, "bbox": [30, 10, 20, 20]}],
}
COCO_TEXT = json.dumps(COCO, indent=1)
MASK = np.pad(np.ones((20, 20), np.uint8), ((10, 10), (30, 30)))


def lay_out(root, files, pictures="images"):
    photos = {f"{pictures}/a.png": MASK[..., None] * np.uint8([255, 0, 0]), f"{pictures}/b.png": 0 * MASK}
    for name, content in (photos | files).items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return root


def read(path, **hints):
    return open_samples(path, [PORT], Hints(RAW, **hints))


def with_palette(mask):
    image = Image.frombytes("P", mask.shape[::-1], mask.tobytes())
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize(
    ("files", "pictures", "name"),
    [
        ({"labels/a.txt": YOLO}, "images", None),
        ({"labels/a.txt": YOLO, "labels/b.txt": "", "data.yaml": "names: [cat, dog]"}, "images", "dog"),
        ({"labels/a.txt": YOLO, "data.yaml": "names: {0: cat, 1: dog}"}, "images", "dog"),
        ({"Labels/A.TXT": "\ufeff\r\n1\t0,5\t0,5\t0,25\t0,5\r\n\r\n"}, "Images", None),
        ({"labels/a.txt": "1 0.375 0.25 0.625 0.25 0.625 0.75 0.375 0.75"}, "images", None),
        ({"a.txt": YOLO, "classes.txt": "cat\ndog\n"}, ".", "dog"),
        ({"Annotations/a.xml": VOC}, "JPEGImages", "dog"),
        ({"a.xml": "\ufeff" + VOC.replace("\n", "\r\n").replace("80<", "0<")}, ".", "dog"),
        ({"annotations/instances.json": COCO_TEXT}, "images", "dog"),
        ({"_annotations.coco.json": "\ufeff" + COCO_TEXT}, ".", "dog"),
    ],
)
def test_each_layout_gives_the_same_box_and_a_photo_with_no_label_has_none(tmp_path, files, pictures, name):
    samples = read(lay_out(tmp_path, files, pictures))
    (box,) = samples.label(0)
    assert (len(samples), box[:4].tolist(), samples.label(1).shape) == (2, DOG, (0, 6))
    assert samples.annotations.names.get(box[4]) == name and (name or box[4] == 1)


def test_a_dataset_s_own_splits_are_found(tmp_path):
    for split in ("train", "val"):
        lay_out(tmp_path, {f"labels/{split}/a.txt": YOLO}, f"images/{split}")
    (tmp_path / "data.yaml").write_text(
        "path: /elsewhere\ntrain: images/train\nval: images/val\nnames: [a, b]"
    )
    expected = (tmp_path / "images/train", tmp_path / "images/val")
    assert splits(tmp_path) == splits(tmp_path / "data.yaml") == expected
    assert read(expected[1]).label(0)[0, :4].tolist() == DOG


@pytest.mark.parametrize(
    ("named", "text"),
    [
        ("[images/one, images/two]", ""),
        ("train.txt", "./images/one/a.png\n./images/two/a.png\n./images/two/absent.png\n"),
        ("[images/one, train.txt]", "\ufeff\r\n/moved/from/images/two/a.png\r\n\r\nimages\\one\\a.png"),
    ],
)
def test_a_split_may_be_several_folders_or_a_list_of_photos(tmp_path, named, text):
    for part in ("one", "two"):
        lay_out(tmp_path, {f"labels/{part}/a.txt": YOLO}, f"images/{part}")
        (tmp_path / f"images/{part}/b.png").unlink()
    lay_out(tmp_path, {"train.txt": text, "set.yaml": f"train: {named}\nval: [images/val]"}, "images/val")
    train, validation = splits(tmp_path / "set.yaml")
    samples = read(train)
    assert [samples.label(n)[0, :4].tolist() for n in range(len(samples))] == [DOG, DOG]
    assert validation == tmp_path / "images/val"


def test_a_list_needs_no_labels_but_needs_its_photos(tmp_path):
    lay_out(tmp_path, {"some.txt": "images/b.png", "none.txt": "images/c.png"})
    assert (len(read(tmp_path / "some.txt")), read(tmp_path / "some.txt").annotations) == (1, None)
    with pytest.raises(InputError, match=r"none\.txt: lists no picture that is there"):
        read(tmp_path / "none.txt")


@pytest.mark.parametrize(
    ("points", "described"),
    [(" 0.4 0.3 2" * 24, ""), (" 0.4 0.3 0 0 0.6 0.7", ""), (" 0.1 0.1 0.9 0.9", "kpt_shape: [2, 2]")],
    ids=["with visibility", "inside the box", "stated"],
)
def test_a_pose_s_label_gives_its_box(tmp_path, points, described):
    files = {"labels/a.txt": YOLO.strip() + points, "data.yaml": f"names: [cat, dog]\n{described}"}
    assert read(lay_out(tmp_path, files)).label(0)[0, :4].tolist() == DOG


def test_an_outline_of_many_points_is_no_pose(tmp_path):
    files = {"labels/a.txt": "1 0.375 0.25 0.5 0.25 0.625 0.25 0.625 0.75 0.375 0.75"}
    assert read(lay_out(tmp_path, files)).label(0)[0, :4].tolist() == DOG


def test_splits_with_no_images_folder_are_found_and_a_class_called_train_is_not_one(tmp_path):
    lay_out(tmp_path, {"train/_annotations.coco.json": COCO_TEXT}, "train")
    assert splits(tmp_path) == (tmp_path, None)
    lay_out(tmp_path, {"valid/_annotations.coco.json": COCO_TEXT}, "valid")
    assert splits(tmp_path) == (tmp_path / "train", tmp_path / "valid")


@pytest.mark.parametrize(
    ("resize", "edges"),
    [("stretch", [15, 10, 25, 30]), ("letterbox", [15, 15, 25, 25]), ("crop", [10, 10, 30, 30])],
)
@pytest.mark.parametrize(("channels", "red"), [("rgb", 0), ("bgr", 2)])
def test_boxes_and_masks_move_with_the_picture(tmp_path, resize, edges, channels, red):
    root = lay_out(tmp_path, {"labels/a.txt": YOLO, "masks/a.png": MASK})
    boxes, masks = (read(root, resize=resize, channels=channels, gives_masks=x) for x in (False, True))
    is_red = boxes.inputs(0)[0][0, ..., red] > 128
    rows, columns = np.nonzero(is_red)
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == edges
    assert (boxes.label(0)[0, :4] * 40).tolist() == edges
    np.testing.assert_array_equal(masks.label(0) == 1, is_red)
    assert (masks.label(0)[0, 0] == 255) == (resize == "letterbox")


def test_a_box_that_a_crop_cuts_off_is_dropped(tmp_path):
    root = lay_out(tmp_path, {"labels/a.txt": YOLO + "0 0.1 0.5 0.1 0.5"})
    assert read(root, resize="crop").label(0)[:, 4].tolist() == [1]


@pytest.mark.parametrize(
    "mask", [MASK, MASK * 255, MASK > 0, MASK.astype(np.uint16), np.dstack([MASK] * 3), with_palette(MASK)]
)
def test_masks_as_people_save_them_read_the_same(tmp_path, mask):
    samples = read(lay_out(tmp_path, {"masks/a.png": mask}))
    assert len(samples) == 1
    np.testing.assert_array_equal(samples.label(0), MASK[:, ::2])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"labels/a.txt": YOLO + "dog 0.5 0.5 0.1 0.1"},
            r"a\.txt, line 2: holds something that is no number",
        ),
        ({"labels/a.txt": "\n\n1 0.5 0.5"}, r"a\.txt, line 3: is no box"),
        ({"labels/a.txt": "1 40 20 20 20"}, r"a\.txt, line 1: the box lies outside 0\.\.1"),
        ({"labels/a.txt": "1 0.5 0.5 -0.1 0.1"}, r"a\.txt, line 1: the box has a negative size"),
        ({"labels/a.txt": YOLO, "classes.txt": "cat"}, r"a\.txt, line 1: class 1 is not in .*classes\.txt"),
        ({"labels/a.xml": VOC.replace("</name>", "")}, r"a\.xml, line 4: is not valid XML"),
        ({"labels/a.xml": VOC.replace(">30<", ">x<")}, r"a\.xml, line 3: the object needs"),
        ({"labels/a.xml": VOC, "classes.txt": "cat"}, r"a\.xml, line 3: class 'dog' is not in"),
        ({"coco.json": COCO_TEXT.replace('"cat"', "cat")}, r"coco\.json, line 17: is not valid JSON"),
        ({"coco.json": COCO_TEXT.replace('y_id": 9', 'y_id": 2')}, r"coco\.json, line 26, annotation 1"),
        ({"coco.json": COCO_TEXT.replace("bbox", "box")}, r"coco\.json, line 26, annotation 1: needs"),
        ({"masks/a.png": MASK[..., None] * np.uint8([9, 0, 0])}, r"a\.png: is in colour"),
    ],
)
def test_a_bad_label_is_refused_with_its_file_and_line(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(lay_out(tmp_path, files))


def test_a_split_of_several_folders_is_stored_with_all_its_files(tmp_path):
    for part in ("one", "two"):
        lay_out(tmp_path, {f"labels/{part}/a.txt": YOLO}, f"images/{part}")
    (tmp_path / "set.yaml").write_text("train: [images/one, images/two]")
    before = samples_sha256(train := splits(tmp_path / "set.yaml")[0])
    (tmp_path / "labels/two/a.txt").write_text(YOLO * 2)
    assert samples_sha256(train) != before
