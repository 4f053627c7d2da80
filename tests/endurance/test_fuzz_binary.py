"""Mangled models and samples give an answer or a short refusal."""

import io
import json
import zipfile
from dataclasses import asdict, replace

import numpy as np
import pytest
from PIL import Image

from edgeq.errors import EdgeqError
from edgeq.formats.port import Port
from edgeq.formats.samples import open_samples
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import Signature
from edgeq.formats.tflite.writer import serialise
from edgeq.quantizer.inputs import hints_for
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite.backend import TFLiteBackend
from edgeq.quantizer.tflite.describe import describe
from edgeq.runtime.interpreter import Session
from edgeq.runtime.isolate import isolated
from edgeq.spec import Spec
from tests import quantizing
from tests.endurance.fuzzing import fuzz, mangle_bytes
from tests.endurance.scale import rounds
from tests.quantizing import quantize
from tests.sparse_models import BY_ROWS, IN_BLOCKS, sparse_model
from tests.tiny_models import bias, weights

PORT = Port("image", (1, 4, 4, 3), np.dtype(np.float32))
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), np.uint8)


def mostly_structure():
    """So few weights that a mangled byte nearly always lands in the graph."""
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.conv(net.input("image", PORT.shape), weights(rng, 4, 1, 1, 3), bias(rng, 4), activation="relu")
    return net.model(scores=net.dense(net.global_mean(x), weights(rng, 2, 4), bias(rng, 2)))


def mangler(folder, originals):
    def make(chance):
        suffix, content = chance.choice(originals)
        for old in folder.iterdir():
            old.unlink()
        (path := folder / f"mangled{suffix}").write_bytes(mangle_bytes(content, chance))
        return path

    folder.mkdir()
    return make


def test_a_mangled_model_is_described_or_refused(tmp_path):
    dressed = replace(
        mostly_structure(),
        signatures=(Signature("serve", 0, (("x", 0),), (("y", 0),)),),
        metadata=(("TFLITE_METADATA", bytes([8, 0, 0, 0, 4, 0, 4, 0, 4, 0, 0, 0])),),
        packed_files=((zipfile.ZipInfo("labels.txt"), b"cat\ndog\n"),),
    )
    quantized = quantize(tmp_path, mostly_structure(), "int8", effort="fast", io="int8", min_quality=0)
    originals = [(".tflite", serialise(dressed, keep_names=True)), (".tflite", quantized.path.read_bytes())]
    originals += [
        (".tflite", sparse_model(**BY_ROWS)),
        (".tflite", sparse_model(**IN_BLOCKS, index_type=np.uint8)),
    ]

    def read(path):
        json.dumps(asdict(TFLiteBackend.describe(path)), allow_nan=False)

    def read_and_open(path):
        model = TFLiteBackend.open(path)
        json.dumps(asdict(describe(model.parsed, 0)), allow_nan=False)
        hints_for(model, Request(str(path)))

    make = mangler(tmp_path / "in", originals)
    assert set(fuzz(rounds(300), make, read_and_open)) == {"read", "refused"}
    assert set(fuzz(rounds(200, 0.05), make, read)) == {"read", "refused"}


@pytest.mark.slow
def test_a_mangled_model_is_quantized_to_one_that_loads_or_is_refused(tmp_path):
    quantize(tmp_path, mostly_structure(), "int8", effort="fast", min_quality=0)  # runs the self-test once
    output = tmp_path / "out.tflite"

    def build(path):
        request = Request(str(path), effort="fast", cache_dir=str(tmp_path.parent / "cache"))
        precision = ("int8", "fp16", "dynamic", "int4")[sum(path.read_bytes()) % 4]
        try:
            outcome = quantizing.build(request, Spec(precision), output)
        except MemoryError:
            raise EdgeqError("The memory limit ends the job.") from None
        json.dumps(outcome.card.to_json(), allow_nan=False)
        assert Session(output).inputs

    # In a fork, as a job is in a child: the runtime may abort.
    make = mangler(tmp_path / "in", [(".tflite", serialise(mostly_structure(), keep_names=True))])
    seen = fuzz(rounds(40, 0.01), make, lambda path: isolated(lambda: build(path)), EdgeqError)
    assert set(seen) == {"read", "refused"}


def saved(save, *arguments, **keywords):
    save(stream := io.BytesIO(), *arguments, **keywords)
    return stream.getvalue()


def read_samples(path):
    samples = open_samples(path, [PORT])
    for (values,) in samples:
        assert values.shape == PORT.shape and values.dtype == PORT.dtype and np.isfinite(values).all()
    assert np.isfinite(samples.weights).all()


def test_mangled_arrays_fit_the_input_or_are_refused(tmp_path):
    arrays = {"x": PIXELS, "y": np.eye(3, dtype=np.float32), "weights": np.ones(3)}
    originals = [
        (".npz", saved(np.savez, **arrays)),
        (".npz", saved(np.savez_compressed, **arrays)),
        (".npy", saved(np.save, np.asfortranarray(PIXELS.astype(np.float16)))),
    ]
    assert set(fuzz(rounds(300), mangler(tmp_path / "in", originals), read_samples)) == {"read", "refused"}


def test_a_mangled_picture_fits_the_input_or_is_refused(tmp_path):
    picture, exif = Image.fromarray(PIXELS[0]), Image.Exif()
    exif[0x0112] = 6  # turned on its side
    kinds = ("jpeg", "png", "bmp", "webp", "gif", "tiff", "ppm")
    originals = [(f".{kind}", saved(picture.save, kind, exif=exif.tobytes())) for kind in kinds]
    make = mangler(tmp_path / "in", originals)
    seen = fuzz(rounds(300), make, lambda path: read_samples(path.parent))
    assert set(seen) == {"read", "refused"}
