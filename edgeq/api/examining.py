"""edgeq.compare and edgeq.inspect, and unpacking weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from edgeq.api.arguments import DataArgument, MetricArgument, ModelArgument, argument_files
from edgeq.api.foreground import OnProgress, converted, publish, scratch_beside, wait_for
from edgeq.api.tables import Table, as_html, card_table
from edgeq.errors import InputError
from edgeq.files import PathName, require_output
from edgeq.formats.detect import WEIGHTS, format_of
from edgeq.options.groups import CompareOptions, default_threads
from edgeq.quantizer.description import Description, LayerRow, PortRow
from edgeq.quantizer.jobs import Compared, CompareJob, Dequantized, DequantizeJob, InspectJob
from edgeq.quantizer.request import Request
from edgeq.records import record_to_json
from edgeq.units import format_bytes, format_shape


@dataclass(frozen=True)
class Comparison(Compared):
    def to_json(self) -> dict[str, object]:
        return {"cards": list(map(record_to_json, self.cards)), "notes": list(map(str, self.notes))}

    def _repr_html_(self) -> str:
        return as_html(card_table(self.cards), self.notes)


@dataclass(frozen=True)
class Inspection(Description):
    def to_json(self) -> dict[str, object]:
        return asdict(self)

    def summary_table(self) -> Table:
        rows = [
            ("format", f"{self.format}, {self.precision}, {format_bytes(self.bytes)}"),
            ("described as", self.described_as),
            *(("input", _port_text(port)) for port in self.inputs),
            *(("output", _port_text(port)) for port in self.outputs),
            ("operators", ", ".join(f"{count} {name}" for name, count in self.operators.items())),
            ("not quantized", ", ".join(self.stays_float)),
            ("tensors", ", ".join(f"{count} {type}" for type, count in self.tensors.items())),
            ("constants", ", ".join(f"{format_bytes(n)} {type}" for type, n in self.constant_bytes.items())),
            ("subgraphs", str(self.subgraphs) if self.subgraphs > 1 else ""),
            ("signatures", ", ".join(self.signatures)),
            ("metadata", ", ".join(self.metadata)),
            ("packed files", ", ".join(self.packed_files)),
        ]
        return ("", ""), [row for row in rows if row[1]], ""

    def layer_table(self) -> Table:
        headings, rows = ("layer", "operator", "output", "type", "constants"), []
        for row in self.layers:
            if isinstance(row, LayerRow):
                shape = None if row.output is None else format_shape(row.output)
                rows.append([row.name, row.operator, shape, row.type, format_bytes(row.bytes)])
            else:
                headings = ("tensor", "shape", "type", "scheme", "size")
                rows.append(
                    [row.name, format_shape(row.shape), row.type, row.scheme, format_bytes(row.bytes)]
                )
        return headings, rows, ""

    def _repr_html_(self) -> str:
        return as_html(self.summary_table())


def _port_text(port: PortRow) -> str:
    names = " or ".join(dict.fromkeys((*port.aliases, port.name)))
    grid = f", scale {port.scale:.4g}, zero point {port.zero_point}" if port.scale else ""
    return f"{names}: {format_shape(port.shape, port.free_axes)} {port.type}{grid}"


def compare(
    reference: ModelArgument,
    *others: ModelArgument | Sequence[ModelArgument],
    data: DataArgument | None = None,
    eval: DataArgument | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_size: str | int | tuple[int, int] | None = None,
    resize: str | None = None,
    channels: str | None = None,
    sample_rate: int | None = None,
    task: str | None = None,
    metric: MetricArgument | None = None,
    threads: int | None = None,
    progress: OnProgress = None,
) -> Comparison:
    """Measure models side by side, each judged against the first. Keywords are those of `edgeq compare`."""
    threads = threads or default_threads()
    options = CompareOptions.checked(locals())
    models: list[Any] = [reference]
    for other in others:
        models += other if isinstance(other, list | tuple) else [other]
    with argument_files() as files:
        paths = [files.model(model, f"model {number}") for number, model in enumerate(models)]
        source, *variants = (converted(path, files, progress) for path in paths)
        samples = files.eval(data if eval is None else eval, name="data")
        request = Request(str(source), samples, metric=files.metric(metric), **options.given())
        compared = wait_for(CompareJob(request, tuple(variants)), progress)
    return Comparison(compared.cards, compared.notes)


def inspect(model: ModelArgument, *, progress: OnProgress = None) -> Inspection:
    """A model's format, ports, operators, layers and sizes."""
    with argument_files() as files:
        given = files.model(model)
        path = converted(given, files, progress)
        found = Inspection(**vars(wait_for(InspectJob(path), progress)))
        return (
            found if path == given else replace(found, format=format_of(given), described_as="float TFLite")
        )


def dequantize(model: PathName, output: PathName, *, progress: OnProgress = None) -> Dequantized:
    model, output = Path(model), Path(output)
    if (format := format_of(model)) != WEIGHTS:
        raise InputError(f"{model}: is a {format} model, not packed weights. Run it as it is.")
    require_output(output, model)
    with scratch_beside(output) as folder:
        result = wait_for(DequantizeJob(model, folder / "unpublished", output), progress)
        publish(folder / "unpublished", output)
    return result
