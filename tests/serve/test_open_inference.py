"""The Open Inference Protocol, through NVIDIA's own client where that can say it."""

import gzip
import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from edgeq.runtime.interpreter import Session
from edgeq.serve.pool import MOST_WAITING
from tests.devices import Device, eventually
from tests.serve.servers import serving
from tests.stateful_models import running_sum
from tests.tiny_models import images, save, write_classifier

FRAME = images(1)
INFER = "/v2/models/m/infer"
IMAGE = {"name": "image", "shape": [1, 12, 12, 3], "datatype": "FP32"}
BINARY = IMAGE | {"parameters": {"binary_data_size": FRAME.nbytes}}


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    device = Device(tmp_path_factory.mktemp("served"))
    device.set_profile(precisions="fp16")
    device.source = write_classifier(device.folder / "model.tflite")
    device.json("add", "m", device.source)
    return device


@pytest.fixture(scope="module")
def server(device):
    with serving(device) as server:
        yield server


def infer(client, values=FRAME, model="m", name="image", binary=True, **options):
    tensor = triton.InferInput(name, values.shape, "FP32").set_data_from_numpy(values, binary)
    result = client.infer(model, [tensor], **options)
    return result.as_numpy(result.get_response()["outputs"][0]["name"])


def request(server, method, path, body=None, headers=()):
    connection = http.client.HTTPConnection(server.address, timeout=60)
    connection.request(method, path, body, dict(headers))
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


def as_binary(inputs, tail):
    head = json.dumps({"inputs": inputs}).encode()
    return head + tail, {"Inference-Header-Content-Length": len(head)}


def as_json(**changes):
    return json.dumps({"inputs": [IMAGE | {"data": FRAME.tolist()} | changes]}), {}


def test_tritons_client_reads_health_metadata_and_answers(server, device):
    client, (wanted,) = triton.InferenceServerClient(server.address), Session(device.source).run([FRAME])
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("m", "2")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("m")["inputs"] == [IMAGE]
    assert client.get_model_config("m")["output"] == [
        {"name": "scores", "data_type": "TYPE_FP32", "dims": [1, 4]}
    ]
    in_json = [triton.InferRequestedOutput("scores", binary_data=False)]
    for options in ({}, {"binary": False, "outputs": in_json}, {"request_compression_algorithm": "gzip"}):
        assert np.array_equal(infer(client, **options), wanted)
    with pytest.raises(InferenceServerException, match="no model 'other'"):
        infer(client, model="other")


def test_what_is_wrong_with_a_request_is_named_in_the_protocols_error(server):
    raw, bomb = FRAME.tobytes(), gzip.compress(bytes(70_000_000), 1)
    for (body, headers), status, text in [
        (as_json(shape=[1, 12, 12]), 400, "takes the shape 1×12×12×3"),
        (as_json(shape=[10**9] * 4), 400, "takes the shape"),
        (as_json(datatype="FP64"), 400, "FP32, not FP64"),
        (as_json(name="imag"), 400, "Did you mean 'image'"),
        (as_json(data=[1, 2]), 400, "needs 432 values"),
        (as_json(data=["1"] * 432), 400, "holds something else"),
        (as_json(data=[[1], [1, 2]]), 400, "holds something else"),
        (as_binary([BINARY], raw[:-4]), 400, "needs 432 values"),
        (as_binary([BINARY], raw + b"x"), 400, "1 bytes more"),
        (as_binary([BINARY, BINARY], raw * 2), 400, "each of these inputs once"),
        (as_binary([IMAGE | {"parameters": {"binary_data_size": -4}}], raw), 400, "needs 432 values"),
        ((b"{}", {"Inference-Header-Content-Length": 9}), 400, "cut short"),
        ((b"{}", {"Inference-Header-Content-Length": "-1"}), 400, "the JSON's length"),
        ((b"[" * 100_000, {}), 400, "not understood"),
        ((b"", {}), 400, "not understood"),
        ((b"no gzip", {"Content-Encoding": "gzip"}), 400, "damaged"),
        ((bomb, {"Content-Encoding": "gzip"}), 413, "over 64,000,000 bytes"),
        ((None, {"Content-Length": 10**12}), 413, "over 64,000,000 bytes"),
        ((b"{}", {"Origin": "http://example.com"}), 403, "web page"),
    ]:
        got, reply = request(server, "POST", INFER, body, headers)
        assert got == status and text in reply["error"], (text, reply)
    assert request(server, "GET", "/v2/models/..%2Fmodels%2Fm")[0] == request(server, "GET", "/v3")[0] == 404
    status, reply = request(server, "POST", INFER, json.dumps(json.loads(as_json()[0]) | {"id": "7"}))
    assert (status, reply["id"], reply["model_name"], len(reply["outputs"][0]["data"])) == (200, "7", "m", 4)


def test_a_stalled_client_or_a_dead_worker_holds_up_no_other(server):
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port))) as stalled:
        stalled.sendall(f"POST {INFER} HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{{".encode())
        assert request(server, "POST", INFER, *as_json())[0] == 200
        for worker in server.workers():
            worker.send_signal(signal.SIGABRT)
        eventually(lambda: request(server, "POST", INFER, *as_json())[0] == 200)


@pytest.mark.slow
def test_overload_is_refused_and_each_client_reuses_only_its_own_answers(device):
    with serving(device, "--reuse") as server:
        one, other = (triton.InferenceServerClient(server.address) for _ in range(2))
        first, nearly = infer(one), FRAME + np.float32(0.001)
        assert np.array_equal(infer(one, nearly), first)
        assert not np.array_equal(infer(other, nearly), first)
        assert not np.array_equal(infer(one, nearly, sequence_id=5), first)
        (worker,) = server.workers()
        worker.suspend()
        with ThreadPoolExecutor(MOST_WAITING + 8) as pool:
            asked = [pool.submit(request, server, "POST", INFER, *as_json()) for _ in range(MOST_WAITING + 8)]
            eventually(lambda: sum(each.done() for each in asked) == len(asked) - 1)
            worker.resume()
        assert sorted(each.result()[0] for each in asked) == [200] + [503] * (len(asked) - 1)


@pytest.mark.slow
def test_state_stays_in_its_sequence_and_a_removed_model_is_gone(server, device):
    device.json("add", "sum", save(running_sum(), device.folder / "sum.tflite"))
    client, ones = triton.InferenceServerClient(server.address), np.ones((1, 4), np.float32)

    def total(**options):
        return infer(client, ones, "sum", "x", **options)[0, 0]

    assert [total(), total(), total(sequence_id=1, sequence_start=True), total(sequence_id=1)] == [1, 1, 1, 2]
    with pytest.raises(InferenceServerException, match="another sequence's"):
        total(sequence_id=2)
    device.json("remove", "sum")
    assert not client.is_model_ready("sum")


def test_a_token_is_needed_for_all_but_health(device, tmp_path):
    (tmp_path / "token").write_bytes("\ufeffs3cret\r\n".encode("utf-16-le"))
    with serving(device, "--token-file", tmp_path / "token") as server:
        statuses = [
            request(server, "GET", path, None, {"Authorization": login})[0]
            for path, login in [("/v2", "Bearer s3cret"), ("/v2", "Bearer s3cre"), ("/v2/health/live", "")]
        ]
    assert statuses == [200, 401, 200]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--listen 0.0.0.0:8000", "--token-file"),
        ("--listen http://localhost:80", "HOST:PORT"),
        ("--frigate tcp://0.0.0.0:5555", "has no login"),
        ("--frigate ipc://@abstract", "ipc:///PATH"),
        ("--frigate ipc://config.yaml", "is no socket"),
        ("--frigate ipc://socket --reuse", "all its cameras"),
    ],
)
def test_an_address_that_is_not_safe_is_refused(device, flags, advice, monkeypatch, capsys):
    from edgeq.cli.main import main

    monkeypatch.chdir(device.folder)
    assert main(["serve", *flags.split(), "--config", "config.yaml"]) == 2
    assert advice in capsys.readouterr().err
