"""edgeq.Model on models with names, signatures, state, dynamic shapes and integer ports."""

from dataclasses import replace

import numpy as np
import pytest

import edgeq
from edgeq.errors import EdgeqError, InputError
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Graph, Model, Operator, Quantization, Signature, Tensor
from tests.devices import Device, eventually
from tests.stateful_models import running_sum
from tests.tiny_models import images, save, write_classifier

ONES = np.ones((1, 4), np.float32)


def difference():
    net = GraphBuilder()
    return net.model(
        gap=net.add("SUB", [net.input("b", (1, 4)), net.input("a", (1, 4))], (1, 4), "SubOptions")
    )


def one_operator(kind, x, y):
    return Model((Graph((Operator(kind, (x,), (y,)),), (x,), (y,)),))


def test_a_plain_file_opens_with_no_store(tmp_path, monkeypatch):
    path = write_classifier(tmp_path / "plain.tflite")
    monkeypatch.chdir(tmp_path)
    for name in (path, str(path), "plain.tflite"):
        with edgeq.Model(name, tmp_path / "none") as model:
            assert model(images(1)).sum() == pytest.approx(1) and model.wait() == 0
    assert not (tmp_path / "none").exists()
    with pytest.raises(InputError, match="no such file"):
        edgeq.Model("absent.tflite")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(EdgeqError):
        edgeq.Model(path)


def test_inputs_go_by_order_by_name_or_in_a_dict(tmp_path):
    model = edgeq.Model(save(difference(), tmp_path / "m.tflite"))
    answers = (
        model(3 * ONES, ONES),
        model(a=ONES, b=3 * ONES),
        model(3 * ONES, a=ONES),
        model({"a": ONES, "b": 3 * ONES}),
    )
    assert all((each == 2).all() for each in answers)
    with pytest.raises(InputError, match=r"no input 'aa'\. Did you mean 'a'"):
        model(ONES, aa=ONES)
    with pytest.raises(InputError, match="given twice"):
        model(ONES, b=ONES)


def test_each_signature_can_be_called(tmp_path):
    graphs = [
        one_operator(kind, Tensor("x", "float32", (1, 4)), Tensor("y", "float32", (1, 4))).main
        for kind in ("NEG", "ABS")
    ]
    signatures = [
        Signature(key, n, (("value", 0),), (("result", 0),)) for n, key in enumerate(("negate", "size"))
    ]
    path = save(Model(tuple(graphs), tuple(signatures)), tmp_path / "m.tflite")
    model = edgeq.Model(path, signature="size")
    assert set(model.signatures) == {"negate", "size"}
    assert [model(value=2 * ONES)[0, 0], model(2 * ONES, signature="negate")[0, 0], model(-ONES)[0, 0]] == [
        2,
        -2,
        1,
    ]
    with pytest.raises(InputError, match="Did you mean 'negate'"):
        edgeq.Model(path, signature="negat")


def test_only_the_dynamic_axes_follow_the_input(tmp_path):
    x, y = (Tensor(name, "float32", (1, 1, 2), shape_signature=(1, -1, 2)) for name in "xy")
    model = edgeq.Model(save(one_operator("NEG", x, y), tmp_path / "m.tflite"))
    assert [model(np.ones(shape)).shape for shape in ((1, 5, 2), (9, 2))] == [(1, 5, 2), (1, 9, 2)]
    with pytest.raises(InputError, match="1×any×2 and got 1×5×3"):
        model(np.ones((1, 5, 3)))


def test_a_model_whose_stated_length_cannot_run_is_opened_at_the_real_one(shared):
    case = shared / "cases/structures/placeholder-length"
    model, sample = edgeq.Model(case / "model.tflite"), np.load(case / "samples.npz")["x"][:1]
    first = model(sample)
    with pytest.raises(EdgeqError):
        model(sample[:, :1])
    assert (
        np.array_equal(model(sample), first)
        and np.isfinite(model(np.tile(sample, (1, 2, 1)[: sample.ndim]))).all()
    )


def test_an_integer_port_quantizes_real_values_and_refuses_what_cannot_be_meant(tmp_path):
    x = Tensor("x", "int8", (1, 2), quantization=Quantization.single(0.5, -10))
    model = edgeq.Model(
        save(one_operator("DEQUANTIZE", x, Tensor("y", "float32", (1, 2))), tmp_path / "m.tflite")
    )
    assert model([1.5, 1e6]).tolist() == [[1.5, 68.5]]
    assert model(np.int8([-10, 0])).tolist() == model([-10, 0]).tolist() == [[0, 5]]
    for values, message in (
        (np.uint8([200, 0]), "got uint8 200"),
        ([np.nan, 0], "NaN"),
        (["a", "b"], "numbers"),
    ):
        with pytest.raises(InputError, match=message):
            model(values)
    tokens = replace(x, type="int32", quantization=None)
    model = edgeq.Model(save(one_operator("NEG", tokens, replace(tokens, name="y")), tmp_path / "n.tflite"))
    assert model([2.0, 3.0]).tolist() == [[-2, -3]]
    for values in ([2.5, 3], [2**40, 0]):
        with pytest.raises(InputError):
            model(values)


def test_state_is_carried_until_a_reset_and_is_never_skipped(tmp_path):
    model = edgeq.Model(save(running_sum(), tmp_path / "m.tflite"), reuse=True)
    for _ in range(2):
        assert [model(ONES)[0, 0] for _ in range(3)] == [1, 2, 3] and not model.reused
        model.reset()


def test_a_switch_waits_for_the_reset(stocked, tmp_path, caplog):
    device = Device(tmp_path, copy_of=stocked)
    caplog.set_level("INFO", "edgeq")
    device.json("add", "sum", save(running_sum(), tmp_path / "one.tflite"), "-p", "fp16")
    with edgeq.Model("sum", device.state) as model:
        assert model(ONES)[0, 0] == 1
        device.json("add", "sum", save(running_sum(start=100), tmp_path / "two.tflite"), "-p", "fp16")
        eventually(lambda: "waits for reset" in caplog.text)
        assert model(ONES)[0, 0] == 2
        model.reset()
        assert model(ONES)[0, 0] == 101


def test_the_memory_of_a_rung_that_was_left_goes_back_to_the_system(stocked, tmp_path, monkeypatch):
    device, returns = Device(tmp_path, copy_of=stocked), []
    monkeypatch.setattr("edgeq.runtime.isolate.return_free_memory", lambda: returns.append(True))
    device.json("pin", "m", "int8")
    with edgeq.Model("m", device.state) as model:
        assert model.variant == "int8" and not returns
        device.json("pin", "m", "float")
        eventually(lambda: model.variant == "float" and returns)
