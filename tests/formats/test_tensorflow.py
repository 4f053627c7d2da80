import json

import numpy as np
import pytest

from edgeq.cli.main import main


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_keras_file_under_any_name_becomes_a_verified_tflite(tmp_path, capsys, suffix):
    pytest.importorskip("tensorflow")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    keras.Sequential([keras.Input((64,)), keras.layers.Dense(64)]).save(tmp_path / f"a.{suffix}")
    model = (tmp_path / f"a.{suffix}").rename(tmp_path / "model")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(40, 64)))
    capsys.readouterr()
    assert main(f"quantize {model} -o {tmp_path}/out -p int8 --data {tmp_path}/x.npy --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["quality"] > 0.95
    assert (tmp_path / "out").read_bytes()[4:8] == b"TFL3"
