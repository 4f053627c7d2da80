import os
import signal
from pathlib import Path

import pytest

# Tests run side by side, and BLAS threads spin while they wait for a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # tests import ONNX Runtime before edgeq does
# A run started in the background ignores SIGINT, and so would every child that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real models, labelled data, boards and failing cases beside the checkout."""
    if not (SHARED / "zoo").is_dir():
        pytest.skip("needs the real models and boards in ../shared")
    return SHARED
