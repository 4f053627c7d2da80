"""The stored .pt and .pth files are torch.save's own."""

import json
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from edgeq.errors import InputError
from edgeq.formats.checkpoint import open_checkpoint

STORED = Path(__file__).parent / "stored_v1"
RAMP = np.arange(6.0).reshape(2, 3)


def values(path):
    tensors = open_checkpoint(path).tensors
    return {name: t.floats(0, t.size).reshape(t.shape).tolist() for name, t in tensors.items() if t.size}


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pth"])
def test_torch_files_give_views_and_narrow_floats_without_torch(name):
    wanted = {"net.bf16": RAMP, "net.half": RAMP, "net.row": RAMP[1], "net.turned": RAMP.T}
    assert values(STORED / name) == {key: array.tolist() for key, array in wanted.items()}


def test_the_first_packed_format_still_opens():
    tensors = values(STORED / "packed.safetensors")
    assert set(tensors) == {"kmeans", "linear", "logarithmic", "power_of_two"}
    for name, atol in (("kmeans", 1e-6), ("linear", 0.2), ("logarithmic", 0.15), ("power_of_two", 1)):
        np.testing.assert_allclose(tensors[name], RAMP, atol=atol)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_names_a_function_is_refused_and_not_run(tmp_path, protocol):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pt").write_bytes(pickle.dumps(Maker(), protocol))
    with pytest.raises(InputError, match=r"names 'posix\.mkdir'"):
        open_checkpoint(tmp_path / "a.pt")
    assert not (tmp_path / "made").exists()


def test_shards_are_joined_and_never_come_from_another_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path, name in ((folder / "1", "a"), (folder / "2", "b"), (tmp_path / "3", "b")):
        save_file({name: RAMP}, path)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "1", "b": "2"}}), "utf-16")
    assert values(folder) == {"a": RAMP.tolist(), "b": RAMP.tolist()}
    for outside in ("../3", str(tmp_path / "3"), "3" * 999):
        index.write_text(json.dumps({"weight_map": {"a": "1", "b": outside}}))
        with pytest.raises(InputError, match="not in its folder"):
            open_checkpoint(index)


def test_a_header_that_lies_about_a_size_is_refused(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2**30, 2**30], "data_offsets": [0, 4]}}).encode()
    for length in (len(header), 2**60):
        (tmp_path / "a").write_bytes(length.to_bytes(8, "little") + header + bytes(4))
        with pytest.raises(InputError, match="header"):
            open_checkpoint(tmp_path / "a")


def test_a_zip_that_overstates_its_pickle_gets_no_memory_for_it(tmp_path):
    content = bytearray((STORED / "zip.pt").read_bytes())
    entry = content.rindex(b"PK\1\2", 0, content.rindex(b"data.pkl"))
    content[entry + 20 : entry + 24] = (2**31).to_bytes(4, "little")  # its compressed size
    (tmp_path / "a.pt").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            open_checkpoint(tmp_path / "a.pt")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pth", "packed.safetensors"])
def test_a_cut_file_is_refused(tmp_path, name):
    content, path = (STORED / name).read_bytes(), tmp_path / "file"
    for length in range(0, len(content), 23):
        path.write_bytes(content[:length])
        with pytest.raises(InputError):
            values(path)
