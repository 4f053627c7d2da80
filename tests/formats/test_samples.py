import tracemalloc

import numpy as np
import pytest
from PIL import Image

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, made_up_samples, open_samples

PORT = Port("image", (1, 6, 5, 3), np.dtype(np.float32))
X = np.random.default_rng(0).uniform(-1, 1, (7, 6, 5, 3)).astype(np.float32)
Y = np.arange(7) % 3
PIXELS = np.random.default_rng(0).integers(256, size=(6, 5), dtype=np.uint8)


def stacked(samples):
    return np.concatenate([inputs[0] for inputs in samples])


def saved(folder, save=np.savez, **arrays):
    save(folder / "samples.npz", **arrays)
    return folder / "samples.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": X.astype(np.float64), "Y": Y.astype(float)},
        {"image": X.transpose(0, 3, 1, 2), "y": np.eye(3)[Y]},
        {"x": X[:, None], "y": Y[:, None]},
        {"x": X[None], "y": Y[None]},
        {"x": np.asfortranarray(X), "y": np.asfortranarray(np.eye(3, dtype=bool)[Y])},
        {"x": X.astype(">f4"), "y": Y.astype(">i2")},
    ],
)
def test_arrays_as_people_save_them_read_the_same(tmp_path, save, arrays):
    samples = open_samples(saved(tmp_path, save, **arrays), [PORT])
    np.testing.assert_array_equal(stacked(samples), X)
    np.testing.assert_array_equal(samples.labels, Y)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X[:, :4]}, "each sample is 4×5×3 but input 'image' takes 6×5×3"),
        ({"x": X[:0]}, "holds no samples"),
        ({"x": np.where(X > 0.99, np.nan, X)}, r"sample \d: holds NaN"),
        ({"x": X.astype(float) * 1e300}, "NaN or infinity"),
        ({"x": X, "y": Y[:3]}, "3 rows for 7 samples"),
        ({"x": X, "weights": -np.ones(7)}, "zero or more"),
        ({"a": X, "b": X}, "no array for input 'image'"),
        ({"x": X.astype(str)}, "Save real numbers"),
        ({"x": np.array([{}])}, "Python objects"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        stacked(open_samples(saved(tmp_path, **arrays), [PORT]))


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        open_samples(tmp_path / "x.npy", [PORT])


def test_inputs_are_found_by_their_signature_names_whatever_the_order(tmp_path):
    ports = [Port(f"t{n}", (1, 2), PORT.dtype, aliases=(alias,)) for n, alias in enumerate(("zebra", "ant"))]
    zebra, ant = open_samples(saved(tmp_path, ant=np.zeros((3, 2)), zebra=np.ones((3, 2))), ports).inputs(0)
    assert (zebra.sum(), ant.sum()) == (2, 0)


def test_a_quantized_input_takes_its_codes_or_real_values(tmp_path):
    port, codes = Port("x", (1, 3), np.dtype(np.uint8), 1 / 128, 128), np.array([[0, 100, 255]])
    for values in (codes, codes.astype(float), (codes - 128) / 128):
        np.testing.assert_array_equal(stacked(open_samples(saved(tmp_path, x=values), [port])), codes)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_memory_does_not_grow_with_the_file(tmp_path, save):
    path = saved(tmp_path, save, x=np.ones((400, 10_000), np.float32))
    tracemalloc.start()
    total = sum(inputs[0].sum() for inputs in open_samples(path, [Port("x", (1, 10_000), PORT.dtype)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 4_000_000
    assert peak < 2_000_000


def test_pixels_for_a_model_that_wants_them_normalised_get_a_warning(tmp_path):
    hints = Hints(([127.5], [127.5]))
    assert not open_samples(saved(tmp_path, x=X), [PORT], hints).notes
    assert "says -1 to 1" in open_samples(saved(tmp_path, x=X * 127 + 128), [PORT], hints).notes[0].text


def test_pictures_as_people_save_them_read_the_same(tmp_path):
    grey, turned = Image.fromarray(PIXELS), Image.Exif()
    turned[0x0112] = 6
    grey.save(tmp_path / "grey.PNG")
    grey.convert("RGBA").save(tmp_path / "alpha.png")
    grey.convert("P").save(tmp_path / "palette.bmp")
    grey.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(PIXELS.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for clutter in ("Thumbs.db", "._grey.PNG", ".DS_Store"):
        (tmp_path / clutter).write_bytes(b"not a picture")
    samples = open_samples(tmp_path, [PORT], Hints(([100.0], [50.0])))
    wanted = np.broadcast_to((PIXELS[..., None] - 100.0) / 50, (5, 6, 5, 3))
    np.testing.assert_allclose(stacked(samples), wanted, atol=1e-6)
    assert tuple(map(str, samples.notes)) == (
        "Images are resized to 6×5 RGB and normalised as (pixel − 100) / 50 (from the model's metadata).",
    )


@pytest.mark.parametrize(
    ("folders", "hints", "labels"),
    [
        (["Cat", "sea_lion"], Hints(class_names=("sea lion", "dog", "cat"), classes=3), [2, 0]),
        (["10", "2"], Hints(classes=11), [10, 2]),
        (["a", "b"], Hints(classes=2), [0, 1]),
        (["a", "b"], Hints(classes=9), None),
    ],
)
def test_class_folders_give_labels_unless_that_is_ambiguous(tmp_path, folders, hints, labels):
    for name in folders:
        (tmp_path / name).mkdir()
        Image.fromarray(PIXELS).save(tmp_path / name / "one.JPG")
    found = open_samples(tmp_path, [PORT], hints).labels
    assert (None if found is None else found.tolist()) == labels


def test_a_damaged_picture_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(InputError, match=r"broken\.jpg: is damaged"):
        stacked(open_samples(tmp_path, [PORT]))


def test_made_up_indices_stay_inside_their_table():
    values = stacked(made_up_samples([Port("t", (1, 99), np.dtype(np.int32))], 4, Hints(index_limits={0: 7})))
    assert set(values.ravel()) == set(range(7))
