from pathlib import Path

import pytest

from edgeq.runtime.installing import LITERT_FOR_OLD_GLIBC, System, runtime_advice

INSTALL_PAGE = Path(__file__).parents[2] / "docs/install.md"


@pytest.mark.parametrize(
    ("system", "advice"),
    [
        (System("aarch64", 64, (3, 13), (2, 41)), "--upgrade ai-edge-litert"),
        (System("aarch64", 64, (3, 11), (2, 31)), "ai-edge-litert==2.1.0"),
        (System("aarch64", 32, (3, 11), (2, 36)), "--upgrade pip && linux32"),
        (System("armv7l", 32, (3, 11), (2, 36)), "tflite-runtime 'numpy<2'"),
        (System("aarch64", 32, (3, 13), (2, 41)), "Use a 64-bit system"),
        (System("armv7l", 32, (3, 11), (2, 31)), "Use a 64-bit system"),
        (System("armv6l", 32, (3, 11), (2, 36)), "No runtime is built for ARMv6"),
        (System("armv8l", 32, (3, 14), android=True), "pkg install"),
    ],
)
def test_each_system_gets_advice_that_can_work_there(system, advice):
    assert advice in runtime_advice(system)


def test_the_install_page_and_the_advice_name_the_same_runtime_for_an_old_glibc():
    assert LITERT_FOR_OLD_GLIBC in INSTALL_PAGE.read_text()
