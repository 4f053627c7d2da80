"""Accelerators, through the runtime's own load_delegate and LiteRT's GPU path."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgeq
from tests.devices import eventually
from tests.tiny_models import images


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler for the test delegate")
    path, source = (
        tmp_path_factory.mktemp("delegate") / "libtest.so",
        Path(__file__).parents[1] / "delegate.c",
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source, "-lm"], check=True)
    return path


def offer(device, stocked, library, modes, extra="", jobs=""):
    entries = (f"{mode}: {{library: {library}, options: {{mode: {mode}}}, {extra}}}" for mode in modes)
    device.configure(f"delegates: {{{', '.join(entries)}}}", jobs)
    return device.json("add", "m", stocked.source, "--data", stocked.samples)


def outputs_on(device, rung):
    device.json("pin", "m", rung)
    with edgeq.Model("m", device.state) as model:
        assert model.variant == rung
        return np.array([model(each) for each in images(4, seed=3)])


def test_a_faulty_delegate_is_set_aside_until_its_library_changes(device, stocked, library, tmp_path):
    library = shutil.copy(library, tmp_path)
    modes = ("crash", "hang", "wrong", "refuse", "decline", "work")
    aside = offer(device, stocked, library, modes, jobs="trial_time_limit: 2s")["set_aside"]
    causes = {"crash": "crashed", "hang": "no answer", "wrong": "differ", "refuse": "no such device"}
    assert {mode: causes[mode] in reason for mode, reason in aside.items()} == dict.fromkeys(causes, True)
    assert {each["backend"] for each in device.cards().values()} - {"builtin"} == {"xnnpack", "work"}
    assert 0 < device.cards()["float@work"]["delegated_share"] < 0.5
    np.testing.assert_allclose(outputs_on(device, "float@work"), outputs_on(device, "float"), atol=1e-5)

    offer(device, stocked, library, ["crash"])
    with device.daemon():
        assert eventually(device.idle) and "set aside" not in device.log.read_text()
        os.utime(library, (1, 1))
        eventually(lambda: "'crash' is set aside" in device.log.read_text())


def test_an_accelerator_that_takes_only_int8_gets_a_strict_variant(device, stocked, library):
    offer(device, stocked, library, ["work"], extra="int8_only: on")
    assert device.cards()["int8-strict"]["quality"] >= 0.9 and "float@work" not in device.cards()


@pytest.mark.slow
@pytest.mark.skipif(
    "VK_ICD_FILENAMES" not in os.environ, reason="needs a Vulkan driver; .ci/gpu provides one"
)
def test_the_gpu_gives_verified_outputs(device, stocked):
    device.configure("gpu: on")
    assert device.json("add", "m", stocked.source, "--data", stocked.samples)["set_aside"] == {}
    assert device.cards()["float@gpu"]["delegated_share"] == 1
    np.testing.assert_allclose(outputs_on(device, "float@gpu"), outputs_on(device, "float"), atol=0.01)
