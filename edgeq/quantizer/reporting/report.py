"""--report: one self-contained page on the ladder, on where the variant differs, and on each layer."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from html import escape
from pathlib import Path

from edgeq.card import Card
from edgeq.errors import EdgeqError
from edgeq.files import write_atomically
from edgeq.notes import Note
from edgeq.quality.target import just_misses
from edgeq.quantizer import sensitivity
from edgeq.quantizer.backend import Candidate
from edgeq.quantizer.graph_backend import GraphBackend
from edgeq.quantizer.layer import LayerInfo
from edgeq.quantizer.model import RunnableModel
from edgeq.quantizer.pipeline import make_candidate
from edgeq.quantizer.recipe import Recipe, RecipeFile
from edgeq.quantizer.reporting import charts
from edgeq.quantizer.reporting.advice import advice
from edgeq.quantizer.reporting.differences import differences_sections
from edgeq.quantizer.reporting.markup import table
from edgeq.quantizer.search import raisable
from edgeq.spec import RAISED_INT8, Spec
from edgeq.units import format_bytes

LADDER = ("fp16", "dynamic", "int8", "int4")
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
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
.figures { display: grid; gap: 1em; grid-template-columns: repeat(auto-fill, minmax(min(20em, 100%), 1fr)) }
figure { margin: 0; overflow-wrap: anywhere } .photo { width: 100%; background-size: 100% 100% }
.masks { grid-column: 1 / -1; display: grid; gap: 0 1em; grid-template-columns: repeat(3, minmax(0, 20em)) }
figcaption { grid-column: 1 / -1 } .photo rect { fill: none; stroke: currentColor; stroke-width: 2 }
.photo text { font-size: 10px; stroke: #000; stroke-width: 2.5; paint-order: stroke }
.source { color: #3df } .variant { color: #fb3 } .variant rect { stroke-dasharray: 5 4 }
b.source, b.variant { background: #222; padding: 0 .3em }
"""


def _ladder(backend: GraphBackend, spec: Spec, chosen: Candidate) -> list[Card]:
    candidates = {spec: chosen}

    def build(precision: str) -> Candidate | None:
        other = replace(spec, precision=precision, strict=spec.strict and precision == "int8")
        if other not in candidates:
            with suppress(EdgeqError):  # a rung that cannot be built is not on the ladder
                candidates[other] = make_candidate(backend.planner(other, RecipeFile()))
        return candidates.get(other)

    for precision in LADDER:
        build(precision)
    if (int8 := build("int8")) and just_misses(int8.quality, backend.request.target_quality):
        build(RAISED_INT8.precision)
    return backend.measure(candidates)


def _ladder_cells(card: Card, chosen: str) -> dict[str, str]:
    return {
        "variant": f"<b>{card.name}</b> (written)" if card.name == chosen else card.name,
        "size": format_bytes(card.bytes),
        "estimated quality": card.estimate_text,
        "measured (95% interval)": f"{card.quality:.3f} ({card.quality_low:.3f} to {card.quality_high:.3f})",
        "shifted": escape(card.shifted_text or "-"),
        "judged on": card.evidence_text,
        "divergence": f"{card.divergence:.2g}",
        "latency": f"{card.latency_ms:.3g} ms",
        "CPU time": f"{card.cpu_ms:.3g} ms",
    }


def _ladder_section(cards: list[Card], chosen: str) -> str:
    rows = [_ladder_cells(card, chosen) for card in sorted(cards, key=lambda card: -card.bytes)]
    quality = [(card.name, card.bytes / 1000, card.deciding_quality) for card in cards]
    cpu_time = [(card.name, card.bytes / 1000, card.cpu_ms or 0) for card in cards]
    return (
        table(list(rows[0]), (list(row.values()) for row in rows))
        + charts.scatter(quality, chosen, "size in kB", "estimated quality", y_from_zero=False)
        + charts.scatter(cpu_time, chosen, "size in kB", "CPU time in ms", y_from_zero=True)
    )


def _became(recipe: Recipe, name: str, info: LayerInfo) -> str:
    layer = recipe.plan.get(name)
    if layer is None:
        return "unchanged<small>edgeq does not quantize this operator on these types</small>"
    text = f"{layer.activations} activations"
    if info.channels:
        how = f" per {layer.granularity} ({layer.method})" * layer.has_integer_weights
        text = f"{layer.weights} weights{how}, {text}"
    return f"{text}<small>{escape(str(layer.why) or f'the default for {recipe.precision}')}</small>"


def _activations(backend: GraphBackend, recipe: Recipe, name: str) -> str:
    ranges, layer = backend.calibration(recipe).equalised(recipe).ranges, recipe.plan.get(name)
    node = backend.graph.network.by_name[name]
    statistics = ranges.histograms.get(node.outputs[0]) if layer else None
    if not (layer and statistics and statistics.weight):
        return ""
    calibrator, clip = ranges.clip(recipe, node.outputs[0], layer) if layer.is_static else (None, None)
    seen = f"{statistics.minimum:.3g} to {statistics.maximum:.3g}"
    kept = f"{calibrator} keeps {clip[0]:.3g} to {clip[1]:.3g}" if clip else "not clipped"
    return f"{charts.histogram(statistics, clip)}<small>{seen}; {kept}</small>"


def _layers_section(backend: GraphBackend, recipe: Recipe) -> str:
    changed = raisable(backend, recipe)
    measured = sensitivity.measure(
        backend, backend.search_reference(recipe), recipe, changed, activations=True
    )
    noises = {name: noise.weights + noise.activations for name, noise in measured.items()}
    total = sum(noises.values()) or 1

    def error(name: str) -> str:
        share = noises.get(name, 0) / total
        return f'<meter value="{share:.4f}"></meter><small>{share:.1%}</small>' if name in noises else ""

    rows = (
        (
            f"{escape(name)}<small>{escape(info.operator or '')}</small>",
            _became(recipe, name, info),
            error(name),
            _activations(backend, recipe, name),
        )
        for name, info in backend.layers.items()
        if name
    )
    return table(("layer", "became, and why", "share of error", "output values and clip points"), rows)


def write_report(
    path: Path, backend: GraphBackend, spec: Spec, candidate: Candidate, notes: list[Note]
) -> None:
    title = escape(f"{Path(backend.request.model).name} as {spec.name}")
    layers = _layers_section(backend, candidate.recipe)
    cards, request = _ladder(backend, spec, candidate), backend.request
    take, *otherwise = map(escape, advice(cards, request.target_quality, request.min_quality))
    assert isinstance(candidate.model, RunnableModel)
    made_up = "" if backend.has_samples else " No samples were given, so both rest on made-up inputs."
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>"
        f"<p><b>{take}</b> {' '.join(otherwise)}</p>"
        f"<ul>{''.join(f'<li>{escape(str(note))}</li>' for note in notes)}</ul>"
        "<h2>The ladder</h2><p>Measured on this device, on one thread. The advice rests on the estimate, "
        "which weighs the measured quality against the steadier divergence.</p>"
        f"{_ladder_section(cards, spec.name)}"
        f"{differences_sections(backend.reference, candidate.model, spec.name)}"
        "<h2>Layers</h2><p>A layer's error is the noise on the outputs when it alone is quantized, before "
        f"compensation. Histograms are on a log scale, after equalisation.{made_up}</p>{layers}</html>"
    )
    write_atomically(path, page.encode(errors="replace"))
