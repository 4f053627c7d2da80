from pathlib import Path

import pytest
from packaging.requirements import Requirement

tomllib = pytest.importorskip("tomllib")


@pytest.mark.parametrize(
    ("platform", "machine", "release", "python", "expected"),
    [
        ("linux", "x86_64", "6.1.0", "3.12", {"ai-edge-litert", "psutil"}),
        ("linux", "aarch64", "6.6.31+rpt-rpi-v8", "3.11", {"ai-edge-litert", "psutil"}),
        ("linux", "armv7l", "6.6.31+rpt-rpi-v7", "3.11", {"tflite-runtime", "psutil"}),
        ("linux", "aarch64", "5.10.177-android12-9", "3.12", set()),
        ("android", "aarch64", "14", "3.13", set()),
    ],
)
def test_each_platform_is_asked_only_for_a_runtime_that_it_has(platform, machine, release, python, expected):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    device = {
        "sys_platform": platform,
        "platform_machine": machine,
        "platform_release": release,
        "python_version": python,
    }
    wanted = {
        each.name
        for each in map(Requirement, project["dependencies"])
        if not each.marker or each.marker.evaluate(device)
    }
    assert wanted & {"ai-edge-litert", "tflite-runtime", "psutil"} == expected
