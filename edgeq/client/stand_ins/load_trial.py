"""Run as a script by a program's own Python: MODULE FILE PATH... It loads the file and makes one call."""

import sys
from contextlib import suppress
from importlib import import_module


def try_model(module: str, path: str) -> None:
    """A model may refuse zeros, so only a crash counts against the call."""
    runtime, numpy = import_module(module), import_module("numpy")
    if module != "onnxruntime":
        interpreter = runtime.Interpreter(model_path=path)
        with suppress(RuntimeError, ValueError):
            interpreter.allocate_tensors()
            for port in interpreter.get_input_details():
                interpreter.set_tensor(port["index"], numpy.zeros(port["shape"], port["dtype"]))
            interpreter.invoke()
        return
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    with suppress(Exception):
        feed = {}
        for port in session.get_inputs():
            sizes = [size if isinstance(size, int) else 1 for size in port.shape]
            dtype = port.type.removeprefix("tensor(").removesuffix(")")
            feed[port.name] = numpy.zeros(sizes, "float32" if dtype == "float" else dtype)
        session.run(None, feed)


if __name__ == "__main__":
    sys.path[:] = sys.argv[3:]
    try_model(*sys.argv[1:3])
    print("survived", flush=True)
