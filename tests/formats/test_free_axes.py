"""Samples of unequal size, one in each file, for an input with free axes."""

import numpy as np
import pytest

from edgeq.formats.port import Port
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
