import json
import zipfile

import pytest
from flatbuffers import flexbuffers

from edgeq.formats.exporter_metadata import Exported
from edgeq.formats.tflite.graph import Graph, Model, Operator
from edgeq.formats.tflite.metadata import DETECTION_POSTPROCESS, box_options
from edgeq.quantizer.backends import open_model
from tests.tiny_models import save
from tests.vision_models import detector

STATED = {
    "author": "Ultralytics",
    "task": "pose",
    "imgsz": [480, 640],
    "names": {0: "jack-o'-lantern", 1: "猫"},
    "kpt_shape": [21, 3],
    "args": {"batch": 1, "nms": True},
}


@pytest.mark.parametrize(
    "text", [json.dumps(STATED), "\ufeff" + json.dumps(STATED, indent=2).replace("\n", "\r\n"), str(STATED)]
)
def test_packed_metadata_is_no_list_of_labels(tmp_path, text):
    with zipfile.ZipFile(path := save(detector(), tmp_path / "model.tflite"), "a") as archive:
        archive.writestr("metadata.json", text)
    hints = open_model(path).hints()
    names = ("jack-o'-lantern", "猫")
    assert (hints.class_names, hints.normalisation) == (names, ([0], [255]))
    assert Exported.of(hints.metadata) == Exported(names, "pose", None, (640, 480), (21, 3), is_final=True)


@pytest.mark.parametrize("text", ["{0: 'a', 2: 'b'}", "[" * 100_000, "[640, -1]\0", "{[]: 1}", "list('ab')"])
def test_malformed_metadata_is_ignored_and_never_run(text):
    keys = ("names", "task", "imgsz", "kpt_shape", "args", "end2end")
    assert Exported.of(dict.fromkeys(keys, text)) == Exported.of({})


def test_the_post_processing_operator_says_how_boxes_are_encoded():
    options = {"num_classes": 90, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    encoded = bytes(flexbuffers.Dumps(options))
    operator = Operator("CUSTOM", (), (), custom_code=DETECTION_POSTPROCESS, custom_options=encoded)
    found = box_options(Model((Graph(operators=(operator,), inputs=(), outputs=()),)))
    assert {key: float(value) for key, value in found.items()} == options
