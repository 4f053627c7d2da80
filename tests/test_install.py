import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo(tmp_path, origin):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "venv", "venv")
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run(
        "venv/bin/pip",
        "install",
        "-q",
        "--no-compile",
        *(tmp_path.glob("dist/*.whl") if origin == "wheel" else [f"git+{ROOT.as_uri()}"]),
    )
    assert "int8" in run("venv/bin/edgeq", "demo")
    assert (
        json.loads(run("venv/bin/edgeq", "status", "--profile", "thermal", "--state-dir", "state", "--json"))[
            "models"
        ]
        == {}
    )
