"""edgeq dequantize"""

from __future__ import annotations

import argparse
from dataclasses import asdict

from edgeq.api.examining import dequantize
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, say, with_progress
from edgeq.units import format_bytes

EXAMPLE = "edgeq dequantize packed.safetensors -o model.safetensors"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="PACKED", help="weights that 'edgeq quantize' wrote")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the file to write")
    add_shared(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    result = with_progress(dequantize, arguments.model, arguments.output)
    if arguments.json:
        print_json(asdict(result) | {"path": str(result.path)})
    else:
        say(f"Wrote {result.path}: {result.tensors} tensors, {format_bytes(result.bytes)}.")
