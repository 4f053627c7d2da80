"""edgeq.quantize"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from edgeq.agent.config import Config
from edgeq.agent.config_loader import load_config
from edgeq.api.arguments import DataArgument, MetricArgument, ModelArgument, argument_files
from edgeq.api.foreground import OnProgress, converted, publish, scratch_beside, wait_for
from edgeq.api.tables import as_html, card_table
from edgeq.card import Card
from edgeq.errors import InputError, error_for
from edgeq.files import PathName, cache_folder, require_output, write_atomically
from edgeq.formats.detect import WEIGHTS, format_of
from edgeq.notes import Note, note, warning
from edgeq.options.groups import QuantizeOptions, default_threads
from edgeq.quantizer.description import WeightsCard
from edgeq.quantizer.jobs import BuildJob, Built, InspectJob, Refused
from edgeq.quantizer.recipe import RecipeFile, read_recipe
from edgeq.quantizer.request import Request
from edgeq.records import record_to_json
from edgeq.spec import Spec


@dataclass(frozen=True)
class QuantizeResult:
    """Every key of `edgeq quantize --json` is an attribute."""

    card: Card | WeightsCard
    source_card: Card | WeightsCard
    path: Path | None
    weights: dict[str, float]  # each type's share of them
    reason: str | None  # for the precision, where it was left to edgeq
    notes: tuple[Note, ...]
    recipe: str = field(repr=False)
    content: bytes | None = field(default=None, repr=False)  # the model, where no output was named

    @property
    def precision(self) -> str:
        return self.card.precision

    @property
    def quality(self) -> float | None:
        return self.card.quality

    @property
    def latency_ms(self) -> float | None:
        return self.card.latency_ms

    @property
    def source_latency_ms(self) -> float | None:
        return self.source_card.latency_ms

    @property
    def source_bytes(self) -> int:
        return self.source_card.bytes

    @property
    def bytes(self) -> int:
        return self.card.bytes

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "card"), name)

    def to_json(self) -> dict[str, object]:
        own = {key: getattr(self, key) for key in ("source_bytes", "source_latency_ms", "weights", "reason")}
        texts = {"path": self.path and str(self.path), "notes": list(map(str, self.notes))}
        return record_to_json(self.card) | own | texts

    def _repr_html_(self) -> str:
        return as_html(card_table([self.source_card, self.card]), filter(None, (self.reason, *self.notes)))


def quantize(
    model: ModelArgument,
    output: PathName | None = None,
    *,
    precision: str | None = None,
    data: DataArgument | None = None,
    eval: DataArgument | None = None,
    effort: str | None = None,
    min_quality: float | None = None,
    target_quality: float | None = None,
    max_size: int | str | None = None,
    io: str | None = None,
    strict: bool = False,
    scale: float | None = None,
    calibrator: str | None = None,
    recipe: PathName | None = None,
    save_recipe: PathName | None = None,
    report: PathName | None = None,
    max_memory: int | str | None = None,
    threads: int | None = None,
    image_mean: float | Sequence[float] | None = None,
    image_std: float | Sequence[float] | None = None,
    image_size: str | int | tuple[int, int] | None = None,
    resize: str | None = None,
    channels: str | None = None,
    sample_rate: int | None = None,
    task: str | None = None,
    metric: MetricArgument | None = None,
    config: PathName | None = None,
    profile: PathName | None = None,
    state_dir: PathName | None = None,
    sysroot: PathName | None = None,
    progress: OnProgress = None,
) -> QuantizeResult:
    """Write a smaller model, verified against its source. Keywords are those of `edgeq quantize`."""
    threads = threads or default_threads()
    options = QuantizeOptions.checked(locals())
    with argument_files() as files:
        source, target = files.model(model), Path(output) if output else files.new_path("output")
        format = format_of(source)
        rules = read_recipe(Path(recipe), format == WEIGHTS) if recipe else RecipeFile()
        scale = options.scale or rules.settings.get("scale", 1.0)
        spec = Spec(_precision(options.precision, rules, recipe), options.strict, scale)
        given = {"effort": rules.settings.get("effort", options.effort)} | options.given(Request)
        request = Request(
            str(source),
            files.data(data, given["effort"]),
            files.eval(eval, given["effort"]),
            recipe=str(recipe) if recipe else None,
            cache_dir=str(cache_folder()),
            output=str(target),
            metric=files.metric(metric),
            **given,
        )
        _check_paths(request, target, report, save_recipe)
        notes = _check_format(request, format, bool(report), given)
        settings = cache(partial(load_config, config, profile, state_dir, sysroot))
        if config or profile:
            request = _with_profile_qualities(request, settings(), given)
        request = replace(request, model=str(converted(source, files, progress)))
        if request.model != str(source):
            text = "The source's figures are those of the {format} model as float TFLite."
            notes.append(note("converted", text, format=format))
        with scratch_beside(target) as folder:
            job = BuildJob(request, (spec,), folder, bool(report))
            built, reason, source_notes = _build(job, settings, progress)
            if report and built.report:
                write_atomically(Path(report), built.report.read_bytes())
            publish(built.path, target)
        assert built.recipe and built.source_card
        if save_recipe:
            write_atomically(Path(save_recipe), built.recipe.encode())
        return QuantizeResult(
            _named_by_precision(built.card),
            built.source_card,
            target if output else None,
            built.weights,
            reason,
            (*source_notes, *built.notes, *notes),
            built.recipe,
            None if output else target.read_bytes(),
        )


def _precision(asked: str | None, rules: RecipeFile, recipe: PathName | None) -> str:
    precision: str = asked or rules.settings.get("precision", "auto")
    if rules.settings.get("precision", precision) != precision:
        raise InputError(f"{recipe} is for {rules.settings['precision']}, not {precision}. Leave -p out.")
    return precision


def _check_paths(
    request: Request, output: Path, report: PathName | None, save_recipe: PathName | None
) -> None:
    used = [Path(path) for path in (request.model, request.data, request.eval) if path]
    recipe = Path(request.recipe) if request.recipe else None
    for path, also_used in ((output, recipe), (report, recipe), (save_recipe, None)):
        if path:
            require_output(Path(path), *used, also_used)
            used.append(Path(path))


def _check_format(request: Request, format: str, report: bool, given: Collection[str]) -> list[Note]:
    if format == WEIGHTS and request.data and Path(request.output or "").suffix.lower() == ".tflite":
        raise InputError(
            f"{request.model}: is not a model that can be run. Name the model first, then --data."
        )
    if format in (WEIGHTS, "onnx") and request.io not in (None, "float32"):
        raise InputError("--io is for models that become TFLite. Leave it out.")
    if format == WEIGHTS and report:
        raise InputError("--report is for models that can be run. Leave it out.")
    if format == WEIGHTS and {"min_quality", "target_quality"} & set(given):
        return [warning("quality_unchecked", "--min-quality and --target-quality could not be checked.")]
    return []


def _with_profile_qualities(request: Request, settings: Config, given: Collection[str]) -> Request:
    from edgeq.agent.monitor import Monitor

    profile = Monitor(settings).profile
    keys = {"min_quality", "target_quality"} - set(given)
    return replace(request, **{key: getattr(profile, key) for key in keys})


def _build(
    job: BuildJob, settings: Callable[[], Config], progress: OnProgress
) -> tuple[Built, str | None, tuple[Note, ...]]:
    """With the reason for its precision, where that was left to edgeq, and the notes on the source."""
    (spec,), request, choice = job.specs, job.request, None
    if spec.precision == "auto":
        from edgeq.agent.deciding.auto import auto_choice

        inspecting = InspectJob(Path(request.model))
        choice = auto_choice(request, spec.strict, settings, lambda: wait_for(inspecting, progress).operators)
        specs = tuple(replace(spec, precision=precision) for precision in choice.order)
        job = replace(job, specs=specs, enough=choice.enough)
    result = wait_for(job, progress, request.memory_bytes)
    built = {outcome.card.precision: outcome for outcome in result.outcomes if isinstance(outcome, Built)}
    if not built:
        refusals = [outcome for outcome in result.outcomes if isinstance(outcome, Refused)]
        refusal = refusals[-1 if request.max_bytes else 0]  # under a size limit, the smallest is tried last
        error = error_for(refusal.exit_code, refusal.reason)
        error.warnings = tuple(each for each in result.notes if each.is_warning)
        raise error
    cards = [_named_by_precision(outcome.card) for outcome in built.values()]
    precision, reason = choice.choose(cards) if choice else (cards[0].precision, None)
    return built[precision], reason, result.notes


def _named_by_precision(card: Card | WeightsCard) -> Card | WeightsCard:
    return replace(card, name=card.precision)
