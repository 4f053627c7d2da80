import numpy as np
from PIL import Image

from edgeq.api import fleet
from edgeq.formats.samples import open_samples
from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer.jobs import PackJob
from edgeq.quantizer.packing import pack
from edgeq.quantizer.request import Request
from tests.fleet.site import run_fleet
from tests.tiny_models import write_classifier


def test_a_folder_of_pictures_is_deployed_as_one_file_that_is_the_same_each_time(tmp_path, monkeypatch):
    model, sent = write_classifier(tmp_path / "model.tflite"), tmp_path / "sent.npz"
    for label in range(4):
        (folder := tmp_path / f"pictures/{label}").mkdir(parents=True)
        Image.new("RGB", (20, 20), (50 * label,) * 3).save(folder / "a.png")
    monkeypatch.setattr(fleet, "_check_files", lambda model, data: sent.write_bytes(data.read_bytes()))
    pixels = ("--image-mean", "0", "--image-std", "50")
    ran = run_fleet("deploy", "m", model, "--data", folder.parent, *pixels, "--no-check", "--home", tmp_path)
    assert "no signing key" in ran.err and "resized to 12×12" in ran.err

    samples = open_samples(sent, read_model(model).input_ports())
    assert sorted(samples.labels) == [0, 1, 2, 3]
    assert all(np.all(x == label) for (x,), label in zip(samples, samples.labels, strict=True))
    request = Request(str(model), str(folder.parent), image_mean=[0], image_std=[50])
    pack(PackJob(request, tmp_path / "again.npz"), print)
    assert (tmp_path / "again.npz").read_bytes() == sent.read_bytes()
