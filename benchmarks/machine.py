"""Which machine a figure is from."""

from __future__ import annotations

import platform
from importlib.metadata import distributions

import edgeq

# Each sums four int8 products in one step, which decides whether int8 beats float.
DOT_PRODUCT_FEATURES = ("asimddp", "i8mm", "avx_vnni", "avx512_vnni", "amx_int8")
RUNTIMES = ("ai-edge-litert", "tflite-runtime", "onnxruntime")


def describe_machine() -> str:
    snapshot = edgeq.probe()
    cpu = snapshot.cpu
    if cpu.features is None:
        dot_products = "dot-product instructions unknown"
    elif found := [feature for feature in DOT_PRODUCT_FEATURES if feature in cpu.features]:
        dot_products = f"with dot-product instructions ({', '.join(found)})"
    else:
        dot_products = "no dot-product instructions"
    versions = [f"{name} {each.version}" for name in RUNTIMES for each in distributions(name=name)]
    name = cpu.model or snapshot.board or "unknown"
    software = ", ".join([f"Python {platform.python_version()}", *versions])
    return f"CPU: {name} ({platform.machine()}, {cpu.cores} cores), {dot_products}. {software}."
