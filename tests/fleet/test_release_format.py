"""A release is a model with its samples and options, and all of it reaches the device's store."""

import shutil

import numpy as np
import pytest

from edgeq.files import sha256_of
from edgeq.fleet.orders import Blob, Desired, DesiredRelease, Gates, Setting
from edgeq.fleet.parsing import parse
from edgeq.fleet.wire import Rejected, decode, encode
from edgeq.options.groups import SampleOptions
from edgeq.store.store import Store
from tests.fleet.operator.test_packing_job import picture
from tests.fleet.schemas import validate
from tests.fleet.yard import LENIENT
from tests.tiny_models import dense_rows, write_dense_onnx, write_free_size_tflite
from tests.vision_models import write_photos


def test_options_a_validation_split_and_a_smaller_model_reach_the_store(site, files, tmp_path):
    for split, count in (("train", 12), ("val", 8)):
        for number in range(count):
            picture(tmp_path / f"pictures/{split}/images/{number}.png")
    heard, config = site.broker.subscribe(), site.enrol("a")
    (tmp_path / "quick.yaml").write_text("build: {precisions: [int8], effort: fast}")
    (tmp_path / "board").mkdir()
    config.write_text(config.read_text() + "jobs: {low_priority: off}\n")
    places = (
        "--state-dir",
        tmp_path / "a",
        "--sysroot",
        tmp_path / "board",
        "--profile",
        tmp_path / "quick.yaml",
    )
    site.process("edgeq", "run", "--config", config, *places)
    site.wait_online("a")
    options = {"task": "signal", "resize": "crop", "channels": "bgr", "sample_rate": 8000}
    flags = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]
    flags += ["--image-std", "255", "--also", shutil.copy(files.models[0], tmp_path / "twin.tflite")]
    assert (
        site.fleet("deploy", "m", files.models[0], "--data", tmp_path / "pictures", *flags, *LENIENT).code
        == 0
    )
    release = Store(tmp_path / "a").live("m")[1]
    assert options.items() <= release.options.given().items() and "twin-int8" in release.variants
    assert {card.samples for card in release.cards} == {8} and release.cards[0].metric != "accuracy"
    validate(heard.messages)


def test_an_onnx_model_is_rolled_out(yard, tmp_path):
    pytest.importorskip("onnxruntime")
    box, model = yard.box("a"), write_dense_onnx(tmp_path / "dense.onnx")
    np.savez(tmp_path / "rows.npz", x=dense_rows(48))
    assert yard.fleet("deploy", "m", model, "--data", tmp_path / "rows.npz", *LENIENT).json["counts"] == {
        "live": 1
    }
    assert sha256_of(box.state / "models/m/current.onnx") == sha256_of(model) and "int8" in box.cards()


@pytest.mark.parametrize(
    "fields",
    [
        {"options": {"metric": "evil.py:run"}},
        {"options": {"eval": "/etc/passwd"}},
        {"options": {"task": "../x"}},
        {"options": {"sample_rate": 1.5}},
        {"options": {"sample_rate": "8000"}},
        {"options": {"sample_rate": 8000.0}},
        {"options": {"task": "BOXES"}},
        {"options": {"task": ["boxes"]}},
        {"options": {"task": None}},
        {"options": {"image_mean": [1.0]}},
        {"later_options": {"image_size": [640, 10**9]}},
        {"later_options": {"image_size": "640x480"}},
        {"options": {"effort": "best"}},
        {"also": {"../x": {"sha256": "0" * 64, "bytes": 1, "suffix": ".tflite"}}},
        {"eval": {"sha256": "0" * 64, "bytes": 1, "suffix": ".py"}},
    ],
)
def test_no_release_can_name_a_metric_or_a_path(fields):
    release = DesiredRelease("r", "m", Blob("0" * 64, 1, ".tflite"), None, Gates())
    order = decode(encode(vars(Desired(1, (release,)))))
    assert parse(Desired, order).releases == (release,)
    order["releases"][0] |= fields
    with pytest.raises(Rejected):
        parse(Desired, order)


def test_a_models_name_is_no_path_even_in_a_release_whose_id_fits_it():
    release = DesiredRelease("r", "../x", Blob("0" * 64, 1, ".tflite"), None, Gates())
    with pytest.raises(Rejected):
        parse(Desired, decode(encode(vars(Desired(1, (release,))))))


def test_a_profile_from_afar_cannot_extend_a_file(yard):
    box, wire = yard.box("a"), yard.broker.subscribe("none")
    profile = Setting("s", "profile", None, "sly", f"EXTENDS: {box.folder / 'quick.yaml'}")
    wire.publish(
        "edgeq/v1/default/a/desired", yard.order("a", "desired", **vars(Desired(1, settings=(profile,))))
    )
    seen = yard.wait_device("a", lambda device: device.state.revision)
    assert "is not known" in seen.differences[0] and box.profile() == "quick"


def test_an_image_size_reaches_the_store_and_an_older_device_is_skipped_with_the_reason(yard, tmp_path):
    box, heard = yard.box("a"), yard.broker.subscribe()
    state = {"protocol": 2, "keys": [yard.home.read_signer().public_key]}
    heard.publish("edgeq/v1/default/old/state", encode(state), retain=True)
    heard.publish("edgeq/v1/default/old/status", encode({"online": True}), retain=True)
    model, photos = write_free_size_tflite(tmp_path / "free.tflite"), write_photos(tmp_path / "photos", 16)
    done = yard.fleet("deploy", "m", model, "--data", photos / "images", "--image-size", "20x10", *LENIENT)
    assert done.json["counts"] == {"live": 1, "skipped": 1}
    assert done.json["devices"]["old"]["message"] == "Its edgeq is too old for --image-size. Upgrade it."
    assert not [topic for topic, *_ in heard.messages if topic.endswith("/old/desired")]
    release = (store := Store(box.state)).live("m")[1]
    assert release.options.image_size == (20, 10)
    assert np.load(store.release_folder("m", release.id) / release.samples)["x"].shape[-3:] == (10, 20, 3)
    validate([message for message in heard.messages if "/old/" not in message[0]])


def test_options_that_are_newer_than_a_reader_do_not_make_it_refuse_a_release():
    options = SampleOptions(task="boxes", image_size=(20, 10))
    release = DesiredRelease("r", "m", Blob("0" * 64, 1, ".tflite"), None, Gates(), options=options)
    sent = decode(encode(release.to_json()))
    assert (sent["options"], sent["later_options"]) == ({"task": "boxes"}, {"image_size": [20, 10]})
    sent["later_options"] |= {"lens": "wide", "metric": "evil.py:run", "image_mean": [1.0]}
    assert parse(DesiredRelease, sent) == release


def test_a_later_task_is_kept_from_devices_that_would_refuse_its_word():
    options = SampleOptions(task="text")
    release = DesiredRelease("r", "m", Blob("0" * 64, 1, ".tflite"), None, Gates(), options=options)
    sent = decode(encode(release.to_json()))
    assert (sent["options"], sent["later_options"]) == ({}, {"task_4": "text"})
    assert parse(DesiredRelease, sent) == release
    assert (release.beyond(3), release.beyond(4)) == ("--task text", None)
