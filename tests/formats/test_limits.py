"""Past a limit, a file is refused by its header, and the refusal names the limit."""

import io
import struct
import zipfile
import zlib
from dataclasses import replace

import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import open_samples
from edgeq.formats.tflite import reader
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Graph, Model, Quantization, Tensor, constant
from edgeq.quantizer.inputs import hints_for
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite.model import TFLiteModel, read_runnable
from tests.endurance.fuzzing import fuzz
from tests.tiny_models import SHAPE, classifier, save, write_classifier

PORT = Port("image", SHAPE, np.dtype(np.float32))


def sparse_file(path, head, size):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)  # takes no room on the disk
    return path


def test_a_model_file_over_2_gb_is_refused(tmp_path):
    with pytest.raises(InputError, match="limit of 2,147,483,647"):
        read_runnable(sparse_file(tmp_path / "m.tflite", b"\0\0\0\0TFL3", 2**31))


def test_too_many_tensors_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ENTRIES", 10)
    with pytest.raises(InputError, match="limit of 10"):
        read_runnable(write_classifier(tmp_path / "m.tflite"))


def test_a_huge_activation_is_refused(tmp_path):
    net = GraphBuilder()
    with pytest.raises(InputError, match="limit of 500,000,000"):
        read_runnable(save(net.model(y=net.softmax(net.input("x", (1, 2**30)))), tmp_path / "m.tflite"))


def test_packed_files_that_expand_too_far_are_refused(tmp_path):
    model = replace(classifier(), packed_files=((zipfile.ZipInfo("labels.txt"), b"cat"),))
    content = bytearray((path := save(model, tmp_path / "m.tflite")).read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 2**31)
    path.write_bytes(content)
    with pytest.raises(InputError, match="limit of 64,000,000"):
        read_runnable(path)


def test_arrays_that_expand_too_far_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "s.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"")
        archive.filelist[0].file_size = 2**40
    with pytest.raises(InputError, match="16,000,000,000 expanded bytes"):
        open_samples(tmp_path / "s.npz", [PORT])


def test_too_many_samples_are_refused(tmp_path):
    header, shape = io.BytesIO(), (1_000_001, *SHAPE[1:])
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(InputError, match="limit of 1,000,000"):
        open_samples(sparse_file(tmp_path / "s.npy", header.getvalue(), 2**29), [PORT])


def write_png(path, width, height, pixels=b""):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    head = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT" + pixels))
    return path


@pytest.mark.parametrize(
    ("size", "limit"), [((12_000, 12_000), "120,000,000"), ((2**24, 4), "1,000,000 a side")]
)
def test_a_huge_picture_is_refused(tmp_path, size, limit):
    write_png(tmp_path / "a.png", *size)
    with pytest.raises(InputError, match=f"limit of .*{limit}"):
        list(open_samples(tmp_path, [PORT]))


def test_a_pictures_chunk_that_claims_2_gb_is_not_given_them(tmp_path):
    content = (path := write_png(tmp_path / "a.png", 1, 1, zlib.compress(bytes(4)))).read_bytes()
    at = content.index(b"IDAT")
    path.write_bytes(content[: at - 4] + b"\x7f\xff\xff\xff" + content[at:])
    assert fuzz(1, lambda _: path, lambda _: list(open_samples(tmp_path, [PORT]))).total() == 1


def test_a_shape_of_truth_values_is_refused(tmp_path):
    with (tmp_path / "s.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (2, True, *SHAPE[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(2 * np.prod(SHAPE)))
    with pytest.raises(InputError, match="damaged"):
        open_samples(tmp_path / "s.npy", [PORT])


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_an_archive_whose_expansion_cannot_be_bounded_is_refused(tmp_path, method):
    member = zipfile.ZipInfo("x.npy")
    member.compress_type = method
    with zipfile.ZipFile(tmp_path / "s.npz", "w") as archive:
        archive.writestr(member, b"cat")
    with pytest.raises(InputError, match="deflate"):
        open_samples(tmp_path / "s.npz", [PORT])
    with pytest.raises(InputError, match="deflate"):
        read_runnable(save(replace(classifier(), packed_files=((member, b"cat"),)), tmp_path / "m.tflite"))


def test_a_header_that_claims_4_gb_is_not_given_them(tmp_path):
    (path := tmp_path / "s.npy").write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{")
    assert fuzz(1, lambda _: path, lambda path: open_samples(path, [PORT])) == {"refused": 1}


def test_a_chain_of_thousands_of_reshapes_is_followed_to_its_table():
    net = GraphBuilder()
    x = net.input("tokens", (1, 4))
    for _ in range(2000):
        x = net.add("RESHAPE", [x], (1, 4), None)
    model = net.model(y=net.add("GATHER", [constant(np.zeros((7, 2), np.float32)), x], (1, 4, 2), None))
    assert hints_for(TFLiteModel(model), Request("")).index_limits == {0: 7}


def test_a_port_whose_scale_is_no_number_is_damage(tmp_path):
    port = Tensor("x", "int8", (1, 4), quantization=Quantization.single(np.nan))
    with pytest.raises(InputError, match="damaged"):
        read_runnable(save(Model((Graph((), (port,), (port,)),)), tmp_path / "m.tflite"))


def test_a_name_that_is_no_text_or_an_output_that_nothing_makes_is_refused(tmp_path):
    model, path = classifier(), write_classifier(tmp_path / "m.tflite")
    path.write_bytes(path.read_bytes().replace(b"scores", b"score\xff"))
    with pytest.raises(InputError, match="not UTF-8"):
        read_runnable(path)
    with pytest.raises(InputError, match="no operator makes"):
        read_runnable(save(model.with_main(model.main.with_operators(model.main.operators[:-1])), path))
