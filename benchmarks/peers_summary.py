"""The tables and the plot of peers.py."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

Figures = dict[str, float]
Results = dict[str, dict[str, Figures]]  # by model and run

COLOURS = {"edgeq": "#d9480f", "litert": "#4c78a8", "tensorflow": "#7f8c8d", "onnxruntime": "#4c78a8"}
PRECISIONS = ("int8", "dynamic", "int4", "mixed4_8")
FASTER_PEER = "faster peer's int8"
LEGEND = """\
Kept is accuracy over the source's. KL is the divergence from the source's probabilities; lower is closer.
A float pass is the source's latency on one thread, times the number of calibration samples.
"""
# What is compared: the figure, the run on top and the run below.
RATIOS = (
    ("seconds", "litert int8", "edgeq int8 fast"),
    ("seconds", "tensorflow int8", "edgeq int8 fast"),
    ("peak_bytes", "litert int8", "edgeq int8 fast"),
    ("seconds", "tensorflow int8", "edgeq int8"),
    ("seconds", "litert int8", "edgeq int8"),
    ("seconds", "onnxruntime int8 tuned", "edgeq int8 fast"),
    ("seconds", "onnxruntime int8 tuned", "edgeq int8"),
    ("peak_bytes", "onnxruntime int8 tuned", "edgeq int8 fast"),
    ("seconds", "edgeq add", "edgeq int8"),
    ("latency_ms", FASTER_PEER, "edgeq int8"),
    ("latency_ms", "litert int4", "edgeq int4"),
    ("latency_ms", "litert dynamic", "edgeq dynamic"),
)
PANELS = {
    "kept": ("accuracy kept", "{:.3f}", 1),
    "bytes": ("file size, kB", "{:,.0f}", 1e3),
    "latency_ms": ("latency, ms", "{:.2f}", 1),
    "seconds": ("time to quantize, s", "{:.1f}", 1),
    "peak_bytes": ("peak memory, MB", "{:.0f}", 1e6),
}
COLUMNS = PANELS | {
    "float_passes": ("time, in float passes", "{:,.1f}", 1),
    "divergence": ("KL", "{:.4f}", 1),
}
PANEL_WIDTH, LABEL_WIDTH, ROW_HEIGHT = 150, 180, 22


def _figure(rows: dict[str, Figures], run: str, key: str) -> float | None:
    if run == FASTER_PEER:
        peers = (name for name in rows if " int8" in name and not name.startswith("edgeq"))
        return min((rows[name][key] for name in peers if rows[name]), default=None)
    figures = rows.get(run, {})
    if key == "kept" and "accuracy" in figures:
        return figures["accuracy"] / rows["source"]["accuracy"]
    return figures.get("agreement" if key == "kept" else key)


def _shown(value: float | None, key: str) -> str:
    return "" if value is None else COLUMNS[key][1].format(value / COLUMNS[key][2])


def _ratio(rows: dict[str, Figures], key: str, above: str, below: str) -> float | None:
    top, bottom = _figure(rows, above, key), _figure(rows, below, key)
    return top / bottom if top and bottom else None


def _means(results: Results, run: str) -> dict[str, float]:
    figures = {key: [_figure(rows, run, key) for rows in results.values()] for key in PANELS}
    return {
        key: geometric_mean(max(v, 1e-3) for v in values)
        for key, values in figures.items()
        if None not in values
    }


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(cells), "|")
    print()


def print_tables(results: Results) -> None:
    _print_table(
        ["task", "run", *(title for title, *_ in COLUMNS.values())],
        (
            [task, run, *(_shown(_figure(rows, run, key), key) for key in COLUMNS)]
            for task, rows in results.items()
            for run in rows
        ),
    )
    if unlabelled := [task for task, rows in results.items() if "agreement" in rows["source"]]:
        print(f"With no labels, 'kept' is how often an answer is the source's: {', '.join(unlabelled)}.\n")
    lines = []
    for key, above, below in RATIOS:
        ratios = [_ratio(rows, key, above, below) for rows in results.values()]
        if any(ratios):
            ratios.append(geometric_mean(ratios) if all(ratios) else None)
            name = f"{COLUMNS[key][0].partition(',')[0]}: {above} ÷ {below}"
            lines.append([name, *(f"{ratio:.2f}" if ratio else "" for ratio in ratios)])
    _print_table(["ratio", *results, "geometric mean"], lines)


def plot(results: Results) -> str:
    runs = [run for run in next(iter(results.values())) if run not in ("source", "edgeq add")]
    runs.sort(key=lambda run: (PRECISIONS.index(run.split()[1]), run))
    means = {run: _means(results, run) for run in runs}
    width, height = LABEL_WIDTH + PANEL_WIDTH * len(PANELS), ROW_HEIGHT * (len(runs) + 2) + 12
    parts = [f'<text x="8" y="{height - 8}" fill="#666">Geometric means over {len(results)} models</text>']
    parts += [f'<text x="8" y="{ROW_HEIGHT * (row + 2) - 4}">{run}</text>' for row, run in enumerate(runs)]
    for column, (key, (title, *_)) in enumerate(PANELS.items()):
        left, largest = LABEL_WIDTH + PANEL_WIDTH * column, max(mean.get(key, 0) for mean in means.values())
        parts.append(f'<text x="{left}" y="16" font-weight="bold">{title}</text>')
        for row, run in enumerate(runs):
            if key in means[run]:
                length, top = (PANEL_WIDTH - 52) * means[run][key] / largest, ROW_HEIGHT * (row + 1) + 6
                colour = COLOURS[run.split()[0]]
                parts.append(
                    f'<rect x="{left}" y="{top}" width="{length:.0f}" height="15" fill="{colour}"/>'
                    f'<text x="{left + length + 4:.0f}" y="{top + 12}">{_shown(means[run][key], key)}</text>'
                )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" '
        f'font-size="12"><rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>\n'
    )
