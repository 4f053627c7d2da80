"""Files outside the store, and the release that they would become."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import require_file, sha256_of
from edgeq.formats.datasets import find_dataset
from edgeq.formats.detect import is_onnx
from edgeq.options.groups import BuildOptions, SampleOptions
from edgeq.quantizer.request import Request
from edgeq.store.records import Release, StoredOptions

MAX_SAMPLE_FILES = 200_000


@dataclass(frozen=True)
class Given:
    model: Path
    samples: Path | None = None
    eval: Path | None = None
    metric: str | None = None  # FILE:FUNCTION
    also: Mapping[str, Path] = field(
        default_factory=dict
    )  # smaller models, by the name that their rungs take
    options: SampleOptions = field(default_factory=SampleOptions)

    def request(self) -> Request:
        """To work on these files where they lie."""
        samples, evaluation = (str(path) if path else None for path in (self.samples, self.eval))
        also = {name: str(path) for name, path in self.also.items()}
        options = self.options.given(BuildOptions)
        return Request(str(self.model), samples, evaluation, metric=self.metric, also=also, **options)


def by_rung_name(smaller: Sequence[Path]) -> dict[str, Path]:
    named = {re.sub(r"[^a-z0-9_]+", "_", path.stem.lower())[:24]: path for path in smaller}
    if len(named) < len(smaller):
        raise InputError("Two --also models have the same name, which their rungs take. Rename one.")
    return named


@dataclass(frozen=True)
class Arrival:
    release: Release
    files: dict[str, Path]  # by their paths in the release's folder
    bytes: int


def _walk(folder: Path) -> Iterator[Path]:
    count, seen = 0, set()
    for place, folders, files in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(place))  # a link may lead back up
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in visible if os.path.realpath(Path(place, name)) not in seen)
        count += len(files) + len(folders)
        if count > MAX_SAMPLE_FILES:
            raise InputError(f"{folder}: holds over {MAX_SAMPLE_FILES:,} files. A few hundred are enough.")
        paths = (Path(place, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _files_of(samples: Path) -> tuple[Path, list[Path]]:
    """All that reading these samples needs, and the folder that holds it. Labels often lie beside them."""
    samples = Path(os.path.abspath(samples))
    dataset = find_dataset(samples)
    is_split = dataset and not samples.exists()  # of several parts, such as `data.yaml#train`
    files = list(_walk(samples)) if samples.is_dir() else [] if is_split else [samples]
    outside = sorted(set(dataset.files) - set(files)) if dataset else []
    return Path(os.path.commonpath([samples, *outside])), [*files, *outside]


def samples_sha256(samples: Path) -> str:
    digest, (root, files) = hashlib.sha256(), _files_of(samples)
    for file in files:
        require_file(file)
        digest.update(os.fsencode(file.relative_to(root)) + b"\0" + sha256_of(file).encode())
    return digest.hexdigest()


def identify(given: Given) -> Arrival:
    """The same model, samples and options always get the same release id."""
    require_file(given.model)
    suffix = ".onnx" if is_onnx(given.model) else ".tflite"
    files, digests = {f"source{suffix}": given.model}, {}

    def place(role: str, path: Path) -> str:
        root, found = _files_of(path)
        home = Path("samples", role + ("" if root.is_dir() else path.suffix.lower()))
        # A folder that is itself called "images" tells the reader where to look for the labels.
        home = home / root.name if root.is_dir() and root != Path(os.path.abspath(path)) else home
        files.update({str(home / file.relative_to(root)): file for file in found})
        stored = str(home / Path(os.path.abspath(path)).relative_to(root))
        digests[stored] = samples_sha256(path)
        return stored

    samples = place("given", given.samples) if given.samples else None
    sampled, options = digests.pop(samples or "", None), given.options.given(BuildOptions)
    if given.eval:
        options["eval"] = place("eval", given.eval)
    if given.metric:
        file, _, function = given.metric.rpartition(":")
        options["metric"] = f"{place('metric', Path(file))}:{function}"
    if given.also:
        options["also"] = {name: place(f"also-{name}", path) for name, path in given.also.items()}
    inputs = json.dumps([sampled, options, *([digests] if digests else [])], sort_keys=True)
    source = sha256_of(given.model)
    release_id = f"{source[:12]}-{hashlib.sha256(inputs.encode()).hexdigest()[:8]}"
    stored = StoredOptions.stating(**options)
    release = Release(release_id, source, stored, samples, sampled, suffix=suffix, attachments=digests)
    return Arrival(release, files, sum(file.stat().st_size for file in files.values()))
