import numpy as np
import pytest

from edgeq.errors import InputError
from tests.quantizing import quantize
from tests.tiny_models import classifier, images


def test_samples_that_are_all_the_same_are_refused(tmp_path):
    with pytest.raises(InputError, match="all 20 samples are the same"):
        quantize(tmp_path, classifier(), "int8", {"x": images(20) * 0})


def test_a_repeated_sample_cannot_both_calibrate_and_verify(tmp_path):
    result = quantize(tmp_path, classifier(), "int8", {"x": np.tile(images(8), (10, 1, 1, 1))})
    assert result.outcome["card"]["samples"] == 2
