import numpy as np

from edgeq.formats.samples import Samples
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.crops import in_parts
from tests.tiny_models import write_free_size_tflite


def pictures(height, width):
    values = np.arange(height * width * 3, dtype=np.float32).reshape(1, height, width, 3)
    return Samples(lambda index: [values + index / 2], np.arange(2))


def test_large_pictures_calibrate_in_parts_whose_sides_the_same_strides_divide(tmp_path):
    model, large = open_model(write_free_size_tflite(tmp_path / "free.tflite")), pictures(736, 1120)
    parts = in_parts(large, model)
    assert len(parts) == 8 and parts.scene_count == 2
    assert len({part.flat[0] for (part,) in parts}) == 8
    for number, (part,) in enumerate(parts):
        top, left = divmod(int(part.flat[0]) // 3, 1120)
        assert np.array_equal(part, large.inputs(number % 2)[0][:, top : top + 288, left : left + 288])
    assert in_parts(usual := pictures(640, 640), model) is usual
