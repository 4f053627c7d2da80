import zipfile
from dataclasses import replace

import flatbuffers
import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.formats.tflite import schema, writer
from edgeq.formats.tflite.reader import parse_model, read_model
from edgeq.formats.tflite.writer import serialise
from edgeq.runtime.interpreter import Session
from tests.sparse_models import BY_ROWS, IN_BLOCKS, INDEX_VECTORS, MATRIX, sparse_model
from tests.tiny_models import classifier

LABELLED = replace(classifier(), packed_files=((zipfile.ZipInfo("labels.txt"), b"a\nb\n" * 50),))


def test_writing_what_was_read_gives_the_same_bytes():
    content = serialise(LABELLED, keep_names=True)
    assert serialise(parse_model(content, "model"), keep_names=True) == content


def test_only_ports_keep_their_names():
    assert {t.name for t in parse_model(serialise(LABELLED), "model").main.tensors} == {"", "image", "scores"}


def test_constants_are_aligned(tmp_path):
    (tmp_path / "model").write_bytes(serialise(LABELLED))
    tensors = read_model(tmp_path / "model").main.tensors
    assert {t.data.ctypes.data % 16 for t in tensors if t.data is not None} == {0}


@pytest.mark.parametrize("index_type", INDEX_VECTORS)
@pytest.mark.parametrize("layout", [BY_ROWS, IN_BLOCKS])
def test_a_sparse_constant_is_read_as_the_runtime_reads_it(layout, index_type):
    content = sparse_model(**layout, index_type=index_type)
    (layer,) = parse_model(content, "model").main.operators
    assert layer.inputs[1].data.tolist() == MATRIX.tolist()
    x = np.array([[1, 10, 100, 1000]], np.float32)
    assert Session(content).run([x])[0].tolist() == (x @ MATRIX.T).tolist()


@pytest.mark.parametrize("kept", [0.001, 0.02, 0.5, 0.99, 0.999])
def test_a_file_cut_anywhere_is_refused(kept):
    content = serialise(LABELLED)
    with pytest.raises(InputError, match="cut short"):
        parse_model(content[: int(len(content) * kept)], "model")


def test_an_option_that_the_schema_lacks_is_refused_not_dropped():
    builder = flatbuffers.Builder(64)
    builder.StartObject(9)
    builder.PrependInt32Slot(8, 1, 0)
    builder.Finish(builder.EndObject())
    content = builder.Output()
    with pytest.raises(schema.UnknownToSchema):
        schema.read_options(
            flatbuffers.Table(content, int.from_bytes(content[:4], "little")), "Conv2DOptions"
        )


def test_real_models_compute_the_same_after_a_round_trip(shared):
    paths = sorted((shared / "zoo/shapes").glob("*.tflite"))
    assert len(paths) > 5
    for path in paths:
        before, after = Session(path), Session(serialise(read_model(path)))
        inputs = [
            (np.random.default_rng(0).random(port.shape) * 3).astype(port.dtype) for port in before.inputs
        ]
        for wanted, got in zip(before.run(inputs), after.run(inputs), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-3, err_msg=path.name)


def test_an_operator_whose_old_code_field_is_empty_is_read_as_the_runtime_reads_it(monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_OLD_CODE", 0)
    content = serialise(classifier())
    by_runtime = [op["op_name"] for op in Session(content, xnnpack=False).interpreter._get_ops_details()]
    assert [operator.kind for operator in parse_model(content, "model").main.operators] == by_runtime
