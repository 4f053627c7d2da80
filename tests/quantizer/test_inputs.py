import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import open_inputs
from edgeq.quantizer.request import Request
from tests.quantizing import quantize
from tests.tiny_models import classifier, images, write_classifier


def test_samples_that_are_all_the_same_are_refused(tmp_path):
    with pytest.raises(InputError, match="all 20 samples are the same"):
        quantize(tmp_path, classifier(), "int8", {"x": images(20) * 0})


def test_a_repeated_sample_cannot_both_calibrate_and_verify(tmp_path):
    result = quantize(tmp_path, classifier(), "int8", {"x": np.tile(images(8), (10, 1, 1, 1))})
    assert result.outcome.card.samples == 2


def opened(folder, **arrays):
    for name, values in arrays.items():
        np.save(folder / name, values)
    paths = {name: str(folder / f"{name}.npy") for name in arrays}
    model = write_classifier(folder / "model.tflite")
    return open_inputs(open_model(model), Request(str(model), **paths))


def test_samples_that_verify_are_left_out_of_calibration(tmp_path):
    inputs = opened(tmp_path, data=images(20), eval=images(20)[15:].astype(np.float64))
    assert (sorted(inputs.calibration.indices), len(inputs.verification)) == (list(range(15)), 5)
    with pytest.raises(InputError, match="Leave --eval out"):
        opened(tmp_path, data=images(20), eval=images(20))


def test_raw_pixels_for_a_float_input_get_a_warning(tmp_path):
    assert (
        "raw 0..255 pixels" in opened(tmp_path, data=(images(8) * 127 + 128).astype(np.uint8)).notes[0].text
    )
    assert not any(each.is_warning for each in opened(tmp_path, data=images(8)).notes)
