"""Find the command, run it, and turn errors into exit codes."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys

from edgeq import __version__
from edgeq.cli.options import listed, load_command
from edgeq.cli.output import warn
from edgeq.errors import EdgeqError, InputError, suggest
from edgeq.runtime.debugging import debug_traceback, unexpected
from edgeq.scratch import tidy_ending

# Only the chosen command's module is imported.
COMMANDS = {
    "demo": "make a small built-in program cheaper, and show what was saved",
    "exec": "run a Python program, and make its models cheaper",
    "build": "build now what a daemon would build later",
    "probe": "read CPU, GPU, NPU, memory, battery and heat",
    "inspect": "show a model's format, operators, tensors and sizes",
    "quantize": "write a smaller model, verified against its source",
    "dequantize": "turn packed weights back into float safetensors",
    "compare": "measure models side by side",
    "add": "store a model and build its ladder",
    "status": "show each model's ladder and the rung in use",
    "savings": "show what the applications' calls saved against the source",
    "pin": "hold a model on one variant",
    "unpin": "let the strategy choose again",
    "rollback": "return to the model that was live before",
    "remove": "delete a model from the store",
    "run": "the daemon",
    "serve": "answer Frigate and HTTP clients with the store's models",
    "service": "install the daemon under systemd or Termux",
    "simulate": "play a profile's decisions over a simulated day",
    "doctor": "say what works here, what does not, and the fix",
    "fleet": "watch and steer devices over MQTT",
}
RUN_A_MODEL = ("inspect", "quantize", "compare", "add")


def _overview() -> str:
    return (
        "usage: edgeq COMMAND [options]\n\n"
        "Quantize models on the device, and keep the application on the best one for the moment.\n\n"
        f"commands:\n{listed(COMMANDS)}\n\n"
        "example:\n  edgeq demo\n\n'edgeq COMMAND --help' gives a command's options and an example."
    )


def _dispatch(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0 if words else 2
    name, *rest = words
    if name == "--version":
        print(f"edgeq {__version__}")
        return 0
    if name.startswith("-"):
        raise InputError(f"Options follow the command. Write 'edgeq COMMAND {name}'.")
    if name not in COMMANDS:
        raise InputError(f"'{name}' is not a command. {suggest(name, list(COMMANDS))}")
    if name not in RUN_A_MODEL:
        return _run(name, rest)
    from edgeq.runtime.spawning import worker_in_advance

    with worker_in_advance("edgeq.quantizer.handlers"):
        importlib.import_module("rich.console")  # now, while the worker starts, and not after its job
        return _run(name, rest)


def _run(name: str, words: list[str]) -> int:
    command, parser = load_command(name, name, COMMANDS[name])
    return int(command.run(parser.parse_args(words)) or 0)


def _explain(*lines: object) -> None:
    warn(*debug_traceback().splitlines(), *lines)


def main(words: list[str] | None = None) -> int:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a terminal in the C locale has no × or °
    atexit.register(gc.freeze)  # collecting every module's objects would only delay the exit
    try:
        with tidy_ending():
            code = _dispatch(sys.argv[1:] if words is None else words)
        sys.stdout.flush()
        return code
    except EdgeqError as error:
        _explain(*error.warnings, f"edgeq: {error}")
        return error.exit_code
    except KeyboardInterrupt as interruption:
        warn(f"edgeq: {str(interruption) or 'interrupted.'}")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        _explain(f"edgeq: {error}. Check the path, its permissions and the free space.")
        return 1
    except Exception as error:
        _explain(f"edgeq: {unexpected(error)}")
        return 1
