"""The .npz in which `fleet deploy` sends labelled photos. Never edit an example; add one."""

from pathlib import Path

import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import open_samples
from edgeq.quantizer.jobs import PackJob
from edgeq.quantizer.packing import pack
from edgeq.quantizer.request import Request
from tests.formats.test_datasets import COCO_TEXT, DOG, MASK, lay_out
from tests.tiny_models import SHAPE, write_classifier

EXAMPLES = Path(__file__).with_name("stored_v1")
PORTS = [Port("image", SHAPE, np.dtype(np.float32))]
DATASETS = {"boxes": {"coco.json": COCO_TEXT}, "masks": {"masks/a.png": MASK, "classes.txt": "ground\ndog"}}


@pytest.fixture(params=["stored", "packed now"])
def packed(request, tmp_path):
    def samples(kind):
        if request.param == "stored":
            return open_samples(EXAMPLES / f"{kind}.npz", PORTS)
        model, photos = write_classifier(tmp_path / "m.tflite"), lay_out(tmp_path / "photos", DATASETS[kind])
        pack(PackJob(Request(str(model), data=str(photos)), tmp_path / "sent.npz"), lambda event: None)
        return open_samples(tmp_path / "sent.npz", PORTS)

    return samples


def test_boxes_stay_with_their_photo_and_keep_their_names(packed):
    samples = packed("boxes")
    by_photo = {bool(inputs[0].max() > 0): samples.label(n).tolist() for n, inputs in enumerate(samples)}
    assert by_photo == {True: [[*DOG, 9, 0]], False: []}
    assert (samples.annotations.names, samples.annotations.is_numbered) == ({5: "cat", 9: "dog"}, False)


def test_masks_stay_with_their_photo_and_keep_their_names(packed):
    samples = packed("masks")
    assert samples.annotations.names == {0: "ground", 1: "dog"}
    assert samples.label(0)[:, 6].tolist() == [0] * 3 + [1] * 6 + [0] * 3


def test_a_later_version_is_refused(tmp_path):
    later = np.frombuffer(b'{"version": 2, "names": {}}', np.uint8)
    np.savez(tmp_path / "later.npz", **dict(np.load(EXAMPLES / "boxes.npz")) | {"classes_json": later})
    with pytest.raises(InputError, match="from a later edgeq"):
        open_samples(tmp_path / "later.npz", PORTS)
