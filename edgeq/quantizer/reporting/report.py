"""--report: one self-contained page on the ladder, and on what each layer became."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

from edgeq.card import FLOAT, Card
from edgeq.errors import EdgeqError
from edgeq.files import write_atomically
from edgeq.formats.tflite.graph import Operator
from edgeq.quantizer import sensitivity
from edgeq.quantizer.layer import FLOAT_LAYER
from edgeq.quantizer.pipeline import Variant, make_variant
from edgeq.quantizer.recipe import Recipe, RecipeFile
from edgeq.quantizer.reporting import charts
from edgeq.quantizer.tflite.builder import ModelBuilder
from edgeq.quantizer.tflite.graph.weights import has_weights
from edgeq.quantizer.tflite.plan import Planner
from edgeq.quantizer.verify import card_for
from edgeq.units import format_bytes

LADDER = ("fp16", "dynamic", "int8", "int4")
POLICY = "default-src 'none'; style-src 'unsafe-inline'"
STYLE = """
:root { color-scheme: light dark; --line: #8884; --other: #7a93b3; --chosen: #d9480f }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
h1, li, td:first-child { overflow-wrap: anywhere } td:first-child { min-width: 8em }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .35em .7em .35em 0; border-bottom: 1px solid var(--line) }
small { display: block; opacity: .75 } meter { width: 6em }
.plot { width: 460px; max-width: 100% } text { font-size: 12px; fill: currentColor }
.grid { stroke: var(--line) } .other { fill: var(--other) } .chosen { fill: var(--chosen) }
.clip { stroke: var(--chosen); stroke-width: 2 }
"""


def _ladder(planner: Planner, chosen: Variant) -> list[Card]:
    bench, variants = planner.bench, {planner.precision: chosen}
    for precision in LADDER:
        if precision not in variants:
            with suppress(EdgeqError):  # a rung that cannot be built is not on the ladder
                variants[precision] = make_variant(Planner(bench, precision, RecipeFile()))
    path, reference = bench.inputs.path, bench.reference
    source, *timings = reference.time([path, *(v.content for v in variants.values())], bench.effort.timing_s)
    cards = [card_for(FLOAT, FLOAT, path.stat().st_size, reference.quality_of(reference.outputs), source)]
    for (name, variant), timing in zip(variants.items(), timings, strict=True):
        cards.append(card_for(name, name, len(variant.content), variant.quality, timing))
    return sorted(cards, key=lambda card: -card.bytes)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are already HTML."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>'


def _ladder_section(cards: list[Card], chosen: str) -> str:
    rows = (
        (
            f"<b>{card.name}</b> (written)" if card.name == chosen else card.name,
            format_bytes(card.bytes),
            f"{card.quality:.3f} ({card.quality_low:.3f} to {card.quality_high:.3f})",
            f"{card.samples} × {card.quality_basis}",
            f"{card.divergence:.2g}",
            f"{card.latency_ms:.3g} ms",
        )
        for card in cards
    )
    quality = [(card.name, card.bytes / 1000, card.quality) for card in cards]
    latency = [(card.name, card.bytes / 1000, card.latency_ms or 0) for card in cards]
    return (
        _table(("variant", "size", "quality (95% interval)", "judged on", "divergence", "latency"), rows)
        + charts.scatter(quality, chosen, "size in kB", "quality", y_from_zero=False)
        + charts.scatter(latency, chosen, "size in kB", "latency in ms", y_from_zero=True)
    )


def _became(recipe: Recipe, operator: Operator) -> str:
    layer = recipe.plan.get(operator.name)
    if layer is None:
        return "unchanged<small>edgeq does not quantize this operator on these types</small>"
    text = f"{layer.activations} activations"
    if has_weights(operator):
        how = f" per {layer.granularity} ({layer.method})" * layer.has_integer_weights
        text = f"{layer.weights} weights{how}, {text}"
    return f"{text}<small>{escape(layer.why or f'the default for {recipe.precision}')}</small>"


def _activations(bench: ModelBuilder, recipe: Recipe, operator: Operator) -> str:
    if operator.name not in recipe.plan or not bench.histogram(recipe, operator.outputs[0]).weight:
        return ""
    statistics, layer = bench.histogram(recipe, operator.outputs[0]), recipe.plan[operator.name]
    seen = f"{statistics.minimum:.3g} to {statistics.maximum:.3g}"
    if not layer.is_static:
        return f"{charts.histogram(statistics, None)}<small>{seen}, not clipped</small>"
    calibrator, clip = bench.clip(recipe, operator.outputs[0], layer)
    kept = f"{calibrator} keeps {clip[0]:.3g} to {clip[1]:.3g}"
    return f"{charts.histogram(statistics, clip)}<small>{seen}; {kept}</small>"


def _layers_section(bench: ModelBuilder, recipe: Recipe) -> str:
    operators = [operator for operator in bench.graph.operators if operator.name]
    changed = [op for op in operators if recipe.plan.get(op.name, FLOAT_LAYER) != FLOAT_LAYER]
    noises = {
        name: n.weights + n.activations
        for name, n in sensitivity.measure(bench, recipe, changed, True).items()
    }
    total = sum(noises.values()) or 1

    def error(operator: Operator) -> str:
        share = noises.get(operator.name, 0) / total
        return (
            f'<meter value="{share:.4f}"></meter><small>{share:.1%}</small>'
            if operator.name in noises
            else ""
        )

    rows = (
        (
            f"{escape(op.name)}<small>{escape(op.label)}</small>",
            _became(recipe, op),
            error(op),
            _activations(bench, recipe, op),
        )
        for op in operators
    )
    return _table(("layer", "became, and why", "share of error", "output values and clip points"), rows)


def write_report(path: Path, planner: Planner, variant: Variant, notes: list[str]) -> None:
    bench = planner.bench
    title = escape(f"{bench.inputs.path.name} as {planner.precision}")
    layers = _layers_section(bench, variant.recipe)
    made_up = "" if bench.has_samples else " No samples were given, so both rest on made-up inputs."
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>"
        f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>"
        "<h2>The ladder</h2><p>Measured on this device, on one thread.</p>"
        f"{_ladder_section(_ladder(planner, variant), planner.precision)}"
        "<h2>Layers</h2><p>A layer's error is the noise on the outputs when it alone is quantized, before "
        f"compensation. Histograms are on a log scale, after equalisation.{made_up}</p>{layers}</html>"
    )
    write_atomically(path, page.encode(errors="replace"))
