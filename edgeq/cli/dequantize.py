"""edgeq dequantize"""

from __future__ import annotations

import argparse
from pathlib import Path

from edgeq.cli.foreground import run_in_foreground
from edgeq.cli.formats import drafting
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, say
from edgeq.errors import InputError
from edgeq.files import require_output
from edgeq.formats.detect import WEIGHTS, format_of
from edgeq.quantizer.request import DEQUANTIZE_JOB
from edgeq.units import format_bytes

EXAMPLE = "edgeq dequantize packed.safetensors -o model.safetensors"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="PACKED", type=Path, help="weights that 'edgeq quantize' wrote")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="the file to write")
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    if (format := format_of(arguments.model)) != WEIGHTS:
        raise InputError(f"{arguments.model}: is a {format} model, not packed weights. Run it as it is.")
    require_output(arguments.output, arguments.model)
    with drafting(arguments.output) as paths:
        result = run_in_foreground(DEQUANTIZE_JOB, {"model": str(arguments.model)} | paths)
    if arguments.json:
        print_json(result | {"path": str(arguments.output)})
    else:
        say(f"Wrote {arguments.output}: {result['tensors']} tensors, {format_bytes(result['bytes'])}.")
