"""edgeq inspect"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from edgeq.cli.foreground import run_in_foreground
from edgeq.cli.formats import as_runnable
from edgeq.cli.options import add_shared
from edgeq.cli.output import print_json, print_table, say
from edgeq.formats.detect import WEIGHTS
from edgeq.quantizer.request import INSPECT_JOB, JOBS_OF
from edgeq.units import format_bytes, format_shape

EXAMPLE = "edgeq inspect model.tflite --layers"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("--layers", action="store_true", help="list each layer by the name that recipes use")
    add_shared(parser, "json")


def _port(port: dict[str, Any]) -> str:
    names = " or ".join(dict.fromkeys((*port["aliases"], port["name"])))
    grid = f", scale {port['scale']:.4g}, zero point {port['zero_point']}" if port["scale"] else ""
    return f"{names}: {format_shape(port['shape'])} {port['type']}{grid}"


def _summary(model: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [
        ("format", f"{model['format']}, {model['precision']}, {format_bytes(model['bytes'])}"),
        ("described as", model.get("described_as", "")),
        *(("input", _port(port)) for port in model["inputs"]),
        *(("output", _port(port)) for port in model["outputs"]),
        ("operators", ", ".join(f"{count} {name}" for name, count in model["operators"].items())),
        ("not quantized", ", ".join(model.get("stays_float", ()))),
        ("tensors", ", ".join(f"{count} {type}" for type, count in model["tensors"].items())),
        (
            "constants",
            ", ".join(f"{format_bytes(size)} {type}" for type, size in model["constant_bytes"].items()),
        ),
        ("subgraphs", str(model["subgraphs"]) if model.get("subgraphs", 0) > 1 else ""),
        *(
            (key.replace("_", " "), ", ".join(model.get(key, ())))
            for key in ("signatures", "metadata", "packed_files")
        ),
    ]
    return [row for row in rows if row[1]]


def run(arguments: argparse.Namespace) -> None:
    with as_runnable(arguments.model) as (path, format):
        job = f"{JOBS_OF[format]}:inspect" if format in JOBS_OF else INSPECT_JOB
        model = run_in_foreground(job, {"model": str(path)})
    if path != arguments.model:
        model |= {"format": format, "described_as": "float TFLite"}
    if arguments.json:
        print_json(model)
        return
    print_table(("", ""), _summary(model))
    if arguments.layers and format == WEIGHTS:
        say()
        print_table(
            ("tensor", "shape", "type", "scheme", "size"),
            [
                (
                    row["name"],
                    format_shape(row["shape"]),
                    row["type"],
                    row["scheme"],
                    format_bytes(row["bytes"]),
                )
                for row in model["layers"]
            ],
        )
    elif arguments.layers:
        say()
        print_table(
            ("layer", "operator", "output", "type", "constants"),
            [
                (
                    row["name"],
                    row["operator"],
                    None if row["output"] is None else format_shape(row["output"]),
                    row["type"],
                    format_bytes(row["bytes"]),
                )
                for row in model["layers"]
            ],
        )
