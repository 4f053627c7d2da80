"""Frigate's exchange, with a detector that finds red and green squares."""

import time

import numpy as np
import pytest
import zmq

from edgeq.store.control import ask_daemon
from edgeq.store.store import Store
from tests.devices import Device, eventually
from tests.serve.servers import Detector, serving
from tests.tiny_models import save, write_classifier
from tests.vision_models import CELL, CELLS, SIDE, detector

LOADED, ABSENT = (
    {"model_available": True, "model_loaded": True},
    {"model_available": False, "model_loaded": False},
)
SAVED, REFUSED = {"model_saved": True, "model_loaded": True}, {"model_saved": False, "model_loaded": False}


def scene(seed):
    """A picture, and the rows that Frigate should get, without their scores."""
    rng = np.random.default_rng(seed)
    picture, kind = rng.uniform(0, 0.1, (1, SIDE, SIDE, 3)).astype(np.float32), rng.integers(2)
    row, column = rng.integers(CELLS, size=2)
    picture[0, row * CELL : (row + 1) * CELL, column * CELL : (column + 1) * CELL, kind] += 0.6
    return picture, [kind, *(np.array([row, column, row + 1, column + 1]) / CELLS)]


def finds_the_square(client, seed):
    picture, wanted = scene(seed)
    rows = client.detect(picture)
    return (
        rows[0, 1] > 0.9 and np.allclose(rows[0, [0, 2, 3, 4, 5]], wanted, atol=0.02) and not rows[1:].any()
    )


@pytest.fixture
def device(tmp_path):
    device = Device(tmp_path)
    device.set_profile(precisions="int8")
    device.source = save(detector(), tmp_path / "door.tflite")
    return device


def test_a_model_is_uploaded_once_and_answers_several_detectors_in_frigates_rows(device):
    with serving(device, frigate=True) as server:
        one, other = Detector(server.endpoint), Detector(server.endpoint)
        assert one.ask("door.tflite") == other.ask("door.tflite") == ABSENT
        assert one.upload("door.tflite", device.source) == other.upload("door.tflite", device.source) == SAVED
        assert Detector(server.endpoint).ask("door.tflite") == LOADED and one.ask("door.onnx") == ABSENT
        assert one.ask("door.tflite") == LOADED and server.address is None
        assert not one.detect(np.zeros((1, SIDE, SIDE, 3), np.float32)).any()
        assert all(finds_the_square(client, seed) for seed in range(6) for client in (one, other))

        picture = scene(0)[0]
        header = {"shape": picture.shape, "dtype": "float32"}
        for wrong in [
            (header, picture.tobytes()[:-4]),
            (header | {"dtype": "O"}, picture.tobytes()),
            (header | {"shape": [10**12, -1]}, b""),
            (header,),
            (b"\xff not JSON",),
        ]:
            assert one.send(*wrong) == bytes(480)
        assert (
            not one.detect(picture.transpose(0, 3, 1, 2)).any() and not one.detect(picture.astype("u1")).any()
        )
        assert "input_tensor and input_dtype" in server.log.read_text() and finds_the_square(one, 0)

        assert one.upload("door.tflite", save(detector((30, 30)), device.folder / "new.tflite")) == REFUSED
        assert "'edgeq remove door' first" in server.log.read_text()
        with pytest.raises(zmq.Again):  # which makes Frigate ask for its model again
            Detector(server.endpoint, timeout_s=0.2).detect(picture)


@pytest.mark.slow
def test_an_upload_is_never_a_path_and_only_a_detector_that_runs_is_stored(device):
    content = device.source.read_bytes()
    with serving(device, frigate=True) as server:
        client = Detector(server.endpoint)
        for bad in (b"", content[:-200], write_classifier(device.folder / "c.tflite"), bytes(128_000_001)):
            assert client.upload("bad.tflite", bad) == REFUSED
        assert client.upload("../../\x1b[2J.tflite", content) == SAVED
        assert client.ask("../../\x1b[2J.tflite") == LOADED and finds_the_square(client, 0)
    (name,) = Store(device.state).names()
    assert name.startswith("2J-") and "\x1b" not in server.log.read_text()


@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_an_onnx_upload_may_refer_to_no_other_file(device, place):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        " net (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Add(x, w) }"
    )
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value="config.yaml")
    if place == "constant":
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    with serving(device, frigate=True) as server:
        assert Detector(server.endpoint).upload("yolo.onnx", model.SerializeToString()) == REFUSED
    assert "refers to another file" in server.log.read_text()


@pytest.mark.slow
def test_it_builds_from_real_crops_and_serves_through_switches_and_daemons(device):
    seeds = iter(range(10**6))

    def until(condition):
        def served_and_true():
            assert finds_the_square(client, next(seeds))
            return condition()

        eventually(served_and_true)

    with serving(device, frigate=True) as server:
        client = Detector(server.endpoint)
        assert client.upload("door.tflite", device.source) == SAVED
        until(lambda: "int8" in device.cards("door"))
        assert device.cards("door")["int8"]["metric"] == "map"
        on_source = client.detect(scene(0)[0])
        with device.daemon():  # the server's own gives way to it
            until(
                lambda: ask_daemon(device.state, "step_down") is None and ask_daemon(device.state, "status")
            )
            device.json("pin", "door", "int8")
            until(lambda: not np.array_equal(client.detect(scene(0)[0]), on_source))
        until(lambda: ask_daemon(device.state, "status"))
        device.json("remove", "door")
        assert client.ask("door.tflite") == ABSENT
        assert client.upload("door.tflite", save(detector((30, 30)), device.folder / "new.tflite")) == SAVED


def test_a_goal_holds_a_reply_back_only_until_its_deadline(monkeypatch):
    from edgeq.client.pacer import Advice, Pacer

    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.append(now.pop() + seconds))
    pacer = Pacer()
    for for_goal, waited_s in ((False, 0), (True, 0.12)):
        pacer.follow(Advice(0.01, 0.1, 60, for_goal))
        pacer.calls += 1
        assert pacer.wait_for_goal(deadline_s=0.12) == pytest.approx(waited_s)
