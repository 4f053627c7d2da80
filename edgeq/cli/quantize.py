"""edgeq quantize"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from edgeq.agent.config_loader import load_config
from edgeq.card import PRECISIONS, Card
from edgeq.cli.cards import print_cards
from edgeq.cli.foreground import add_sample_options, cache_dir, run_in_foreground
from edgeq.cli.formats import as_runnable, drafting, print_errors
from edgeq.cli.options import add_shared, argument, device_keywords
from edgeq.cli.output import print_json, say, warn
from edgeq.documents import one_of
from edgeq.errors import InputError, error_for
from edgeq.files import require_output, write_atomically
from edgeq.formats.detect import TFLITE, WEIGHTS, format_of
from edgeq.quantizer.layer import CHOICES
from edgeq.quantizer.recipe import RecipeFile, read_recipe
from edgeq.quantizer.request import BUILD_JOB, EFFORTS, JOBS_OF, PORT_TYPES, Request
from edgeq.units import format_bytes, parse_bytes, parse_fraction

EXAMPLE = "edgeq quantize model.tflite -o small.tflite -p int8 --data samples.npz"

Document = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    def choice(*flags: str, words: tuple[str, ...], help: str) -> None:
        parser.add_argument(*flags, metavar="|".join(words), type=argument(one_of(*words)), help=help)

    fraction, size = argument(parse_fraction), argument(parse_bytes)
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="the file to write")
    choice("-p", "--precision", words=("auto", *PRECISIONS), help="auto, the default, asks the profile")
    add_sample_options(parser)
    parser.add_argument("--eval", metavar="SAMPLES", help="verify on these, not on a quarter of --data")
    choice("--effort", words=EFFORTS, help="normal by default; best may take minutes")
    parser.add_argument("--min-quality", metavar="Q", type=fraction, help="write nothing below this (0.9)")
    parser.add_argument(
        "--target-quality", metavar="Q", type=fraction, help="what a search aims to keep (0.99)"
    )
    parser.add_argument("--max-size", metavar="SIZE", type=size, help="such as 2MB")
    choice("--io", words=PORT_TYPES, help="the type of the inputs and outputs; the source's by default")
    parser.add_argument("--strict", action="store_true", help="raise no layer: for int8-only accelerators")
    choice("--calibrator", words=CHOICES["calibrator"], help="by default chosen for each tensor")
    parser.add_argument("--recipe", metavar="FILE", type=Path, help="follow this recipe")
    parser.add_argument("--save-recipe", metavar="FILE", type=Path, help="save the recipe that was used")
    parser.add_argument("--report", metavar="FILE.html", type=Path, help="write a page on what was done")
    parser.add_argument("--max-memory", metavar="SIZE", type=size, help="work in pieces that fit in this")
    add_shared(parser, "json", "config", "profile", "state-dir", "sysroot")


def _check_paths(arguments: argparse.Namespace) -> None:
    used = [arguments.model, *(Path(path) for path in (arguments.data, arguments.eval) if path)]
    for path in filter(None, (arguments.output, arguments.report, arguments.save_recipe)):
        require_output(path, *used, None if path is arguments.save_recipe else arguments.recipe)
        used.append(path)


def _request(arguments: argparse.Namespace, recipe: RecipeFile) -> Request:
    qualities = {key: getattr(arguments, key) for key in ("min_quality", "target_quality")}
    if arguments.profile or arguments.config:
        from edgeq.agent.monitor import Monitor

        profile = Monitor(load_config(**device_keywords(arguments))).profile
        qualities = {
            key: getattr(profile, key) if value is None else value for key, value in qualities.items()
        }
    return Request(
        model=str(arguments.model),
        data=arguments.data,
        eval=arguments.eval,
        effort=arguments.effort or recipe.settings.get("effort", "normal"),
        max_bytes=arguments.max_size,
        io=arguments.io,
        strict=arguments.strict,
        recipe=arguments.recipe and str(arguments.recipe),
        calibrator=arguments.calibrator,
        image_mean=arguments.image_mean,
        image_std=arguments.image_std,
        memory_bytes=arguments.max_memory,
        threads=arguments.threads,
        cache_dir=cache_dir(),
        **{key: value for key, value in qualities.items() if value is not None},
    )


def _build(request: Request, outputs: dict[str, Path], **options: object) -> list[Document]:
    """The variants that were built; if there is none, the first refusal is the error."""
    order = {
        "request": asdict(request),
        "outputs": {precision: str(path) for precision, path in outputs.items()},
    }
    result = run_in_foreground(BUILD_JOB, order | options, request.memory_bytes)
    built = [
        each | {"notes": result["notes"] + each["notes"]} for each in result["outcomes"] if "built" in each
    ]
    if not built:
        for note in result["notes"]:
            if note.startswith("Warning"):
                warn(note)
        raise error_for(result["outcomes"][0]["exit_code"], result["outcomes"][0]["reason"])
    return built


def _build_auto(arguments: argparse.Namespace, request: Request) -> Document:
    from edgeq.agent.deciding.auto import auto_choice

    choice = auto_choice(load_config(**device_keywords(arguments)), request)
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=arguments.output.parent) as folder:
        outputs = {precision: Path(folder, precision) for precision in choice.order}
        reports = arguments.report and {precision: f"{path}.html" for precision, path in outputs.items()}
        built = {
            each["built"]: each for each in _build(request, outputs, enough=choice.enough, reports=reports)
        }
        decision = choice.choose([Card.from_json(each["card"]) for each in built.values()])
        precision = decision.card.precision
        write_atomically(arguments.output, outputs[precision].read_bytes())
        if reports:
            write_atomically(arguments.report, Path(reports[precision]).read_bytes())
    return built[precision] | {"reason": decision.reason}


def _build_tflite(arguments: argparse.Namespace, request: Request, precision: str) -> Document:
    with as_runnable(arguments.model) as (model, format):
        request = replace(request, model=str(model))
        if precision == "auto":
            outcome = _build_auto(arguments, request)
        else:
            reports = arguments.report and {precision: str(arguments.report)}
            (outcome,) = _build(request, {precision: arguments.output}, reports=reports)
        if format != TFLITE:
            outcome["notes"].append(f"The source's figures are those of the {format} model as float TFLite.")
        return outcome | {"source_bytes": model.stat().st_size}


def _build_other(arguments: argparse.Namespace, request: Request, precision: str, format: str) -> Document:
    for flag, given in (("--report", arguments.report), ("--io", arguments.io not in (None, "float32"))):
        if given:
            raise InputError(f"{flag} is for models that become TFLite. Leave it out.")
    with drafting(arguments.output) as paths:
        order = {"request": asdict(request), "precision": precision} | paths
        job = f"{JOBS_OF[format]}:build"
        outcome: Document = run_in_foreground(job, order, request.memory_bytes)
    if format == WEIGHTS and (arguments.min_quality, arguments.target_quality) != (None, None):
        outcome["notes"].append("Warning: --min-quality and --target-quality could not be checked.")
    return outcome


def _print(outcome: Document, arguments: argparse.Namespace) -> None:
    card = outcome["card"]
    if arguments.json:
        for note in outcome["notes"]:
            warn(note)
        keys = ("source_bytes", "source_latency_ms", "weights", "reason", "notes")
        print_json(card | {"path": str(arguments.output)} | {key: outcome.get(key) for key in keys})
        return
    if "source_card" in outcome:
        print_cards([Card.from_json(outcome["source_card"]), Card.from_json(card)])
    else:
        print_errors(card)
    say()
    for note in filter(None, (outcome.get("reason"), *outcome["notes"])):
        say(note)
    mix = ", ".join(f"{share:.0%} {type}" for type, share in outcome["weights"].items() if share >= 0.005)
    size = f"{format_bytes(card['bytes'])}, {card['bytes'] / outcome['source_bytes']:.0%} of the source"
    say(f"Wrote {arguments.output}: {size}{f'; weights {mix}' if mix else ''}.")


def run(arguments: argparse.Namespace) -> None:
    format = format_of(arguments.model)
    _check_paths(arguments)
    if format == WEIGHTS and arguments.data and arguments.output.suffix.lower() == ".tflite":
        raise InputError(
            f"{arguments.model}: is not a model that can be run. Name the model first, then --data."
        )
    recipe = read_recipe(arguments.recipe, format == WEIGHTS) if arguments.recipe else RecipeFile()
    precision = arguments.precision or recipe.settings.get("precision", "auto")
    if recipe.settings.get("precision", precision) != precision:
        raise InputError(
            f"{arguments.recipe} is for {recipe.settings['precision']}, not {precision}. Leave -p out."
        )
    request = _request(arguments, recipe)
    if format in JOBS_OF:
        outcome = _build_other(arguments, request, precision, format)
    else:
        outcome = _build_tflite(arguments, request, precision)
    if arguments.save_recipe:
        write_atomically(arguments.save_recipe, outcome["recipe"].encode())
    _print(outcome, arguments)
