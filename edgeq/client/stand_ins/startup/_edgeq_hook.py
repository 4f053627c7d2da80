"""Waits for a program to import a runtime, and then has its class patched. Until then edgeq is not loaded."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python that the command starts pays for these imports
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# The module that defines a runtime's class, and the one that patches it.
STAND_INS = {
    "onnxruntime.capi.onnxruntime_inference_collection": "edgeq.client.stand_ins.onnx",
    "ai_edge_litert.interpreter": "edgeq.client.stand_ins.tflite",
    "tflite_runtime.interpreter": "edgeq.client.stand_ins.tflite",
    "tensorflow.lite.python.interpreter": "edgeq.client.stand_ins.tflite",
}
PACKAGE = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
# Read now, since a program may clear its environment.
SETTINGS = os.environ.get("EDGEQ_EXEC")


def install() -> None:
    if SETTINGS:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in STAND_INS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # Such a loader serves this one file. Others, as for a zip, are shared by many modules.
        if spec and spec.loader and getattr(spec.loader, "name", None) == name:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def _patch(runtime: ModuleType) -> None:
    from importlib import import_module

    try:
        _load_edgeq()
        import_module(STAND_INS[runtime.__name__]).patch(runtime, SETTINGS)
    except Exception as error:  # such as a NumPy that is too old
        if sys.stderr:
            print(
                f"edgeq: cannot run in this Python, so the program is unchanged: {error!r}", file=sys.stderr
            )


def _load_edgeq() -> None:
    """The package alone. Its neighbours belong to another Python, and must stay out of the program."""
    from importlib.util import module_from_spec, spec_from_file_location

    if "edgeq" not in sys.modules:
        spec = spec_from_file_location("edgeq", os.path.join(PACKAGE, "__init__.py"))
        assert spec and spec.loader
        sys.modules["edgeq"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["edgeq"])
