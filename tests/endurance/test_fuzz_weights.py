"""Mangled checkpoints, shard indexes and calibrations give an answer or a short refusal."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from edgeq.formats.checkpoint import open_checkpoint
from edgeq.kernels import ActivationQuantizer
from tests.endurance.fuzzing import fuzz, mangle_bytes, mangle_value, mangle_words, words_of, writing
from tests.endurance.scale import rounds

STORED = Path(__file__).parents[1] / "formats/checkpoint/stored_v1"
CALIBRATION = Path(__file__).parents[1] / "kernels/stored_v1/calibration.json"
RAMP = np.arange(6.0).reshape(2, 3)


def overwrite(content, chance):
    """The length is kept, and digits often stay digits."""
    copy = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        copy[chance.randrange(len(copy))] = chance.choice((chance.randrange(256), *b"\0\xff019"))
    return bytes(copy)


def mangle_binary(content, chance):
    return chance.choice((overwrite, mangle_bytes))(content, chance)


def mangle_json(document, chance):
    if (way := chance.random()) < 0.4:
        return json.dumps(mangle_value(document, chance)).encode()
    text = json.dumps(document, indent=0)
    return mangle_words(words_of(text), chance) if way < 0.7 else overwrite(text.encode(), chance)


def read_weights(path):
    tensors = open_checkpoint(path).tensors
    for tensor in tensors.values():
        assert sum(tensor.floats(*piece).size for piece in tensor.pieces()) == tensor.size
    return tensors


def test_a_mangled_pytorch_file_is_read_or_refused(tmp_path):
    zipped, legacy = ((STORED / name).read_bytes() for name in ("zip.pt", "legacy.pth"))
    with zipfile.ZipFile(STORED / "zip.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def mangle(chance):
        if original := chance.choice((zipped, legacy, None)):
            return mangle_binary(original, chance)
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as again:  # so that the pickle passes its CRC
            for name, content in members.items():
                again.writestr(name, mangle_binary(content, chance) if name.endswith(".pkl") else content)
        return stream.getvalue()

    assert set(fuzz(rounds(600), writing(tmp_path / "file", mangle), read_weights)) == {"read", "refused"}


def test_mangled_packed_weights_are_read_or_refused(tmp_path):
    content = (STORED / "packed.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    description = json.loads(header["__metadata__"]["edgeq"])

    def mangle(chance):
        if (way := chance.random()) < 0.4:
            return mangle_binary(content, chance)
        if way < 0.6:
            text = mangle_json(header, chance)
        else:
            described = {"edgeq": mangle_json(description, chance).decode(errors="replace")}
            text = json.dumps(header | {"__metadata__": described}).encode()
        return len(text).to_bytes(8, "little") + text + content[end:]

    assert set(fuzz(rounds(400), writing(tmp_path / "file", mangle), read_weights)) == {"read", "refused"}


def test_a_mangled_shard_index_is_refused_or_gives_tensors_of_its_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    save_file({"a": RAMP, "b": RAMP}, folder / "1")
    save_file({"c": RAMP}, folder / "2")
    save_file({"c": -RAMP}, tmp_path / "x")  # "../x" is among the odd values
    index = {"metadata": {"total_size": 144}, "weight_map": {"a": "1", "b": "1", "c": "2"}}

    def read(path):
        for name, tensor in read_weights(path.parent).items():
            assert name in "abc" and (tensor.floats(0, RAMP.size) == RAMP.flat).all()

    make = writing(folder / "model.safetensors.index.json", lambda chance: mangle_json(index, chance))
    assert set(fuzz(rounds(300), make, read)) == {"read", "refused"}


def test_a_mangled_calibration_gives_finite_scales_or_is_refused(tmp_path):
    document = json.loads(CALIBRATION.read_text())

    def read(path):
        result = ActivationQuantizer.from_json(path.read_bytes()).quantize("relu", RAMP)
        assert result is RAMP or np.isfinite(result.scale).all()  # a layer that is off gives its array back

    make = writing(tmp_path / "file", lambda chance: mangle_json(document, chance))
    assert set(fuzz(rounds(300), make, read)) == {"read", "refused"}
