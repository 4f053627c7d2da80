"""Samples for an input with free axes."""

import numpy as np
import pytest
from PIL import Image

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import made_up_samples, open_samples
from edgeq.formats.samples.from_array_files import samples_from_files


@pytest.mark.parametrize(
    ("port_shape", "free_axes", "shape"),
    [((1, 1), (1,), (50,)), ((1, 1, 8), (1,), (50, 8)), ((1, 1, 1, 3), (1, 2), (20, 30, 3))],
)
def test_a_sample_without_its_batch_axis_is_not_cut_into_rows(tmp_path, port_shape, free_axes, shape):
    port = Port("x", port_shape, np.dtype(np.float32), free_axes=free_axes)
    np.save(one := tmp_path / "one.npy", np.ones(shape))
    np.save(batch := tmp_path / "batch.npy", np.ones((2, *shape)))
    samples = samples_from_files([one, batch], [port])
    assert [samples.inputs(n)[0].shape for n in range(len(samples))] == [(1, *shape)] * 3


def picture(*sizes):
    return Port.with_open_sizes("images", list(sizes), np.dtype(np.float32))


@pytest.mark.parametrize("channels", [1, 3])
def test_arrays_in_the_other_channel_order_keep_their_size(tmp_path, channels):
    last = np.random.default_rng(0).random((2, 20, 30, channels), np.float32)
    first = last.transpose(0, 3, 1, 2)
    for given, wanted, sizes in ((last, first, (channels, 0, 0)), (first, last, (0, 0, channels))):
        np.save(tmp_path / "x.npy", given)
        assert np.array_equal(open_samples(tmp_path / "x.npy", [picture(0, *sizes)]).inputs(1)[0], wanted[1:])


def test_an_error_shows_free_axes_as_free(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 20, 30, 5)))
    with pytest.raises(InputError, match=r"takes 3×\?×\?\."):
        open_samples(tmp_path / "x.npy", [picture(0, 3, 0, 0)])


@pytest.mark.parametrize(
    ("name", "dtype", "values"),
    [
        ("orig_target_sizes", "int64", [30, 20]),
        ("im_shape", "float32", [20, 30]),
        ("scale_factor", "f4", [1, 1]),
    ],
)
def test_a_second_input_gets_the_picture_s_size_unless_it_is_given(tmp_path, name, dtype, values):
    ports = [picture(0, 3, 20, 30), Port(name, (1, 2), np.dtype(dtype))]
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    for samples in (open_samples(tmp_path, ports), made_up_samples(ports, 1)):
        assert (samples.inputs(0)[1].tolist(), samples.inputs(0)[1].dtype) == ([values], dtype)
    np.savez(tmp_path / "x.npz", images=np.ones((1, 3, 20, 30)), **{name: [[7, 9]]})
    assert open_samples(tmp_path / "x.npz", ports).inputs(0)[1].tolist() == [[7, 9]]
