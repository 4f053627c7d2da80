"""--image-size, for a picture input whose height and width are free."""

import json

import numpy as np
import pytest
from PIL import Image

from edgeq.agent.building.requests import stored_request
from edgeq.cli.main import main
from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, made_up_samples, open_samples
from edgeq.formats.samples.fitting import require_image_size
from edgeq.options.groups import SampleOptions
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import a_few_samples, open_inputs
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import Reference
from edgeq.store.store import Store
from tests.tiny_models import write_free_size_onnx, write_free_size_tflite
from tests.vision_models import write_photos

FLOAT32 = np.dtype(np.float32)
FREE = Port.with_open_sizes("image", [1, -1, -1, 3], FLOAT32)
WIDE = Hints(image_size=(20, 10), resize="letterbox")


def size_from(value):
    return SampleOptions.checked({"image_size": value}).image_size


def test_a_size_may_be_spelt_in_many_ways():
    spellings = ("640x480", "640×480", "640X480", " 640 x 480 ", "640 480", (640, 480), [np.int64(640), 480])
    assert set(map(size_from, spellings)) == {(640, 480)}
    assert size_from("224") == size_from(224) == (224, 224)


@pytest.mark.parametrize(
    "value", ["", "640x", "1x9", "-5", "2,560", "9.5x9", "99999x99999", "9" * 5000, (9, 9, 3)]
)
def test_an_absurd_size_is_refused(value):
    with pytest.raises(InputError, match=r"^image_size: .{20,120}$"):
        size_from(value)


def test_a_fixed_side_accepts_only_its_own_size():
    fixed, fixed_height = (Port.with_open_sizes("image", [1, 3, 10, width], FLOAT32) for width in (20, -1))
    require_image_size([fixed], (20, 10))
    require_image_size([fixed_height], (50, 10))
    for port, fix in ((fixed, "give 20x10"), (fixed_height, "give 10x10")):
        with pytest.raises(InputError, match=fix):
            require_image_size([port], (10, 20))
    with pytest.raises(InputError, match="takes a picture"):
        require_image_size([Port("sound", (1, 16000), FLOAT32)], (20, 10))


def test_pictures_and_their_boxes_are_fitted_to_it_and_arrays_are_not(tmp_path):
    photos = write_photos(tmp_path / "photos", 2)
    wide, square = open_samples(photos, [FREE], WIDE), open_samples(photos, [FREE])
    assert (wide.inputs(0)[0].shape, square.inputs(0)[0].shape) == ((1, 10, 20, 3), (1, 96, 96, 3))
    assert wide.label(0)[0, 0] == pytest.approx(0.25 + square.label(0)[0, 0] / 2)
    assert made_up_samples([FREE], 1, WIDE).inputs(0)[0].shape == (1, 10, 20, 3)
    np.save(tmp_path / "x.npy", np.zeros((2, 7, 9, 3)))
    assert open_samples(tmp_path / "x.npy", [FREE], WIDE).inputs(0)[0].shape == (1, 7, 9, 3)


def joining_onnx_model(path, height="H", **metadata):
    """It adds a picture to one that it shrank by 32 and enlarged again."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
    net (float[N,3,{height},W] image) => (float[N,3,{height},W] joined) <float[4] by = {{1, 1, 32, 32}}> {{
        small = MaxPool<kernel_shape = [32, 32], strides = [32, 32]>(image)
        large = Resize(small, , by)  joined = Add(image, large)
    }}""")
    onnx.helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())
    return open_model(path)


@pytest.mark.parametrize(
    ("photo", "facts", "given", "sides", "origin"),
    [
        ((96, 64), {}, None, (64, 96), "(the photos' usual size"),
        ((100, 75), {}, None, (64, 96), "(fitted to the model from the photos' usual 100x75"),
        ((2560, 128), {}, None, (64, 1280), "usual 2560x128"),
        ((256, 64), {"height": 32}, None, (32, 128), "usual 256x64"),
        ((96, 64), {"imgsz": "[32, 64]"}, None, (32, 64), "(from the model's metadata"),
        ((96, 64), {"imgsz": "[32, 64]"}, (32, 96), (96, 32), "(from --image-size)"),
    ],
)
def test_without_it_the_onnx_metadata_or_the_photos_set_the_size(
    tmp_path, photo, facts, given, sides, origin
):
    for split, sizes in (("train", [(50, 50), photo, photo]), ("val", [(40, 40), (40, 40)])):
        (tmp_path / split).mkdir()
        for number, size in enumerate(sizes):
            Image.new("RGB", size, (50 * number, size[0] % 200, 0)).save(tmp_path / split / f"{number}.png")
    model = joining_onnx_model(tmp_path / "model.onnx", **facts)
    request = Request(str(model.path), str(tmp_path), image_size=given)
    inputs = open_inputs(model, request)
    for samples in (inputs.calibration, inputs.verification, a_few_samples(model, request, 1)):
        assert samples.inputs(0)[0].shape == (1, 3, *sides)
    assert origin in inputs.notes[0].text


def test_rungs_are_timed_at_the_size_of_the_only_samples_that_there_are(tmp_path):
    model = open_model(path := write_free_size_tflite(tmp_path / "free.tflite"))
    np.save(tmp_path / "x.npy", np.zeros((2, 7, 9, 3)))
    request = Request(str(path), eval=str(tmp_path / "x.npy"))
    assert a_few_samples(model, request, 1).inputs(0)[0].shape == (1, 7, 9, 3)


def test_inspect_shows_free_axes_as_free(tmp_path, capsys):
    assert main(["inspect", str(write_free_size_tflite(tmp_path / "free.tflite"))]) == 0
    assert "1×?×?×3 float32" in capsys.readouterr().out


def test_the_judge_knows_a_size_that_only_the_samples_tell(tmp_path):
    model = open_model(path := write_free_size_tflite(tmp_path / "free.tflite"))
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((4, 7, 9, 3)))
    request = Request(str(path), str(tmp_path / "x.npy"))
    reference = Reference.of(model, open_inputs(model, request).verification, request)
    assert reference.evidence_from([], reference.samples).picture_size == (7, 9)


def test_the_judge_knows_the_size_by_which_boxes_in_pixels_are_read(tmp_path):
    model = open_model(path := write_free_size_tflite(tmp_path / "free.tflite"))
    request = Request(str(path), image_size=(20, 10))
    reference = Reference.of(model, open_inputs(model, request).verification, request)
    answers = list(reference.answers(model, reference.samples))
    assert reference.evidence_from(answers, reference.samples).picture_size == (10, 20)


@pytest.mark.parametrize(
    ("write", "shape"),
    [
        (write_free_size_tflite, (1, 10, 20, 3)),
        pytest.param(write_free_size_onnx, (1, 3, 10, 20), marks=pytest.mark.slow),
    ],
)
def test_each_command_takes_it_and_a_later_build_finds_it(tmp_path, capsys, monkeypatch, write, shape):
    if write is write_free_size_onnx:
        pytest.importorskip("onnxruntime")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent))
    model, photos = write(tmp_path / "model"), write_photos(tmp_path / "photos", 16) / "images"
    small, quickly = tmp_path / "small", ("-p", "int8", "--effort", "fast", "--min-quality", "0")
    for words in (
        ("quantize", model, "-o", small, *quickly),
        ("compare", model, small),
        ("add", "m", model, *quickly, "--now", "--state-dir", tmp_path / "state"),
    ):
        assert main([*map(str, words), "--data", str(photos), "--image-size", "20x10", "--json"]) == 0
        assert "resized to 20 wide and 10 high" in " ".join(json.loads(capsys.readouterr().out)["notes"])
    store = Store(tmp_path / "state")
    request = stored_request(store, "m", store.live("m")[1], None)
    assert open_inputs(open_model(model), request).calibration.inputs(0)[0].shape == shape
