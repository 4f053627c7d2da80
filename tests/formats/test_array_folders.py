"""Whatever one .npz may carry means the same when it is spread over a folder of them."""

import json

import numpy as np
import pytest
from PIL import Image

from edgeq.api.arguments import argument_files
from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, open_samples
from edgeq.quantizer.packing import write_samples
from tests.tiny_models import SHAPE, images

PORTS = (Port("image", SHAPE, np.dtype(np.float32)),)
X, WEIGHTS = images(4), np.array([8.0, 0.0, 1.0, 2.0])
BOXES = np.array([[0, 0.1, 0.1, 0.5, 0.5, 1], [3, 0.2, 0.2, 0.9, 0.9, 7], [3, 0, 0, 1, 1, 1]])
CARRIED = {
    "classes": {"y": np.array([3, 1, 0, 2])},
    "tags": {"y": np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 0, 0]])},
    "boxes": {"boxes": BOXES},
    "masks": {"masks": np.arange(4)[:, None, None] * np.eye(12, dtype=int)},
}


def class_names(**more):
    text = json.dumps({"version": 1, "names": {"1": "cat"}} | more)
    return np.frombuffer(text.encode(), np.uint8)


def rows(arrays, start, stop):
    """A single sample has no batch axis."""
    part = {key: values[start:stop] for key, values in arrays.items() if key != "boxes"}
    if stop - start == 1:
        part = {key: values[0] for key, values in part.items()}
    if "boxes" in arrays:
        part["boxes"] = BOXES[(start <= BOXES[:, 0]) & (BOXES[:, 0] < stop)] - [start, 0, 0, 0, 0, 0]
    return part


def folder_of(root, parts):
    root.mkdir()
    for number, part in enumerate(parts):
        np.savez(root / f"{number}.npz", **part)
    return root


def contents(samples):
    labels = [np.asarray(samples.label(n)).tolist() for n in range(len(samples))]
    found = samples.annotations
    classes = found and (found.kind, sorted(found.first_seen), found.names, found.is_numbered)
    return [inputs[0].tobytes() for inputs in samples], samples.weights.tolist(), labels, classes


def warnings_of(samples):
    return [str(each) for each in samples.notes if each.is_warning]


@pytest.mark.parametrize("kind", CARRIED)
@pytest.mark.parametrize("step", [1, 2])
def test_a_folder_an_iterable_and_their_packed_form_read_as_one_file(tmp_path, kind, step):
    arrays, names = {"x": X, "weights": WEIGHTS, **CARRIED[kind]}, class_names(is_numbered=False)
    np.savez(tmp_path / "one.npz", **arrays, classes_json=names)
    wanted = contents(open_samples(tmp_path / "one.npz", PORTS))
    assert wanted[1] == pytest.approx([24 / 11, 3 / 11, 6 / 11])
    parts = [rows(arrays, start, start + step) | {"classes_json": names} for start in range(0, 4, step)]
    folder = folder_of(tmp_path / "parts", parts)
    (folder / "README.txt").write_text("These are the samples.")
    samples = open_samples(folder, PORTS)
    assert (contents(samples), warnings_of(samples)) == (wanted, [])
    with argument_files() as files:
        assert contents(open_samples(files.data(iter(parts)), PORTS)) == wanted
    write_samples(tmp_path / "packed.npz", samples, PORTS, "parts")
    assert contents(open_samples(tmp_path / "packed.npz", PORTS))[:3] == wanted[:3]


def test_files_in_class_folders_keep_their_weights(tmp_path):
    for label in (0, 1):
        folder_of(tmp_path / str(label), [{"x": X[2 * label : 2 * label + 2], "weights": [1, 1 + 4 * label]}])
    samples = open_samples(tmp_path, PORTS, Hints(classes=2))
    assert samples.labels.tolist() == [0, 0, 1, 1]
    assert samples.weights == pytest.approx([0.5, 0.5, 0.5, 2.5])


@pytest.mark.parametrize(
    ("what", "extra"),
    [
        ("weights", {"weights": 5}),
        ("labels", {"y": 1}),
        ("boxes", {"boxes": BOXES[:1]}),
        ("masks", {"masks": np.eye(9)}),
    ],
)
def test_what_only_some_files_carry_is_named_and_not_used(tmp_path, what, extra):
    samples = open_samples(folder_of(tmp_path / "parts", [{"x": X[0], **extra}, {"x": X[1]}]), PORTS)
    assert f"0.npz has {what} but 1.npz has none" in warnings_of(samples)[0]
    assert (samples.all_weights, samples.labels, samples.annotations) == (None, None, None)


def test_files_that_name_a_class_differently_are_told_so(tmp_path):
    each = (class_names(), class_names(names={"1": "dog"}))
    parts = [{"x": X[0], "boxes": BOXES[:1], "classes_json": names} for names in each]
    samples = open_samples(folder_of(tmp_path / "parts", parts), PORTS)
    assert samples.annotations is None and "1.npz names its classes" in warnings_of(samples)[0]


def test_a_file_among_pictures_is_told_what_it_loses(tmp_path):
    folder = folder_of(tmp_path / "parts", [{"x": X[0], "weights": 5}])
    Image.new("RGB", (12, 12)).save(folder / "a.png")
    assert "0.npz lies among pictures" in warnings_of(open_samples(folder, PORTS))[0]


@pytest.mark.parametrize(
    ("part", "complaint"),
    [
        ({"x": X[0], "weights": 0}, "not all zero"),
        ({"x": X[:2], "boxes": BOXES}, "Count from 0 in each file"),
    ],
)
def test_what_cannot_be_meant_is_refused(tmp_path, part, complaint):
    with pytest.raises(InputError, match=complaint):
        open_samples(folder_of(tmp_path / "parts", [part, part]), PORTS)
