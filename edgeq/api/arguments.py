"""Models and samples that are in memory, written to files that a child process can read."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from edgeq.errors import InputError
from edgeq.files import PathName
from edgeq.quantizer.efforts import EFFORT
from edgeq.scratch import scratch_folder

ModelArgument = PathName | bytes
DataArgument = PathName | Mapping[str, Any] | Iterable[Any] | Callable[[], Any]
MetricArgument = str | Callable[..., float]


class Files:
    """Gives each argument a path. What it writes is deleted with its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def new_path(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder), name)

    def model(self, model: ModelArgument, name: str = "model") -> Path:
        if isinstance(model, str | os.PathLike):
            return Path(model)
        if not isinstance(model, bytes | bytearray | memoryview):
            raise InputError(f"A model is a path or bytes, not {type(model).__name__}. Export it to a file.")
        (path := self.new_path(name)).write_bytes(model)
        return path

    def data(self, data: DataArgument | None, effort: str = "normal") -> str | None:
        """Enough samples to calibrate on, after a quarter has been set aside."""
        return self._samples(data, "data", EFFORT[effort].calibration_samples * 3 // 2)

    def eval(self, data: DataArgument | None, effort: str = "normal", name: str = "eval") -> str | None:
        return self._samples(data, name, EFFORT[effort].verification_samples)

    def metric(self, metric: MetricArgument | None) -> str | None:
        """As FILE:FUNCTION. A function is pickled by value, so that a lambda or a notebook's own will do."""
        if metric is None or (
            isinstance(metric, str) and metric.rpartition(".py:")[2].isidentifier() and ".py:" in metric
        ):
            return metric
        if not callable(metric):
            raise InputError(
                f"metric: '{str(metric)[:60]}' names no function. Write it like metric.py:score."
            )
        import cloudpickle

        try:
            (path := self.new_path("metric.pickle")).write_bytes(cloudpickle.dumps(metric))
        except Exception as error:  # pickling runs the objects' own code
            raise InputError(f"metric: cannot be sent to the job ({error}). Put it in a file.") from None
        name = getattr(metric, "__name__", "")
        return f"{path}:{name if name.isidentifier() else 'custom'}"

    def _samples(self, data: Any, name: str, needed: int) -> str | None:
        if data is None:
            return None
        if isinstance(data, str | os.PathLike):
            return str(data)
        if callable(data) and not isinstance(data, Iterable):
            return self._samples(data(), name, needed)
        if _is_samples_and_labels(data):
            data = {"x": data[0], "y": data[1]}
        path = self.new_path(name)
        if isinstance(data, Mapping) or hasattr(data, "__array__"):
            _save(path, data, name)
        elif isinstance(data, Iterable) and not isinstance(data, bytes):
            path.mkdir()
            _save_each(path, data if _has_length(data) else islice(data, needed), name)
            if not any(path.iterdir()):
                raise InputError(
                    f"{name}: gave no samples. If it is a generator that was used, make a new one."
                )
        else:
            raise InputError(
                f"{name}: is {type(data).__name__}. Pass a path, arrays or an iterable of samples."
            )
        return str(path)

    def plain(self, text: str) -> str:
        """Text with each file of ours called by its argument's name."""
        for folder in self.folder.iterdir():
            text = text.replace(f"{folder}{os.sep}", "")
        return text


@contextmanager
def argument_files() -> Iterator[Files]:
    with scratch_folder() as folder:
        files = Files(folder)
        try:
            yield files
        except InputError as error:
            error.args = (files.plain(str(error)),)
            raise


def _is_samples_and_labels(data: Any) -> bool:
    """`(x, y)` as Keras gives a dataset, which two samples of one input cannot look like."""
    if not isinstance(data, tuple) or len(data) != 2:
        return False
    x, y = (tuple(getattr(each, "shape", ())) for each in data)
    return len(x) > len(y) > 0 and x[0] == y[0] > 1


def _has_length(data: Iterable[Any]) -> bool:
    try:
        return isinstance(data, Sized) and len(data) >= 0
    except TypeError:  # an endless tf.data.Dataset
        return False


def _save_each(folder: Path, samples: Iterable[Any], name: str) -> None:
    """TensorFlow's form for several signatures is (key, arrays). A file holds one sample of each."""
    counts: Counter[str] = Counter()
    for number, sample in enumerate(samples):
        is_keyed = isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[0], str)
        key, sample = sample if is_keyed else ("", sample)
        if isinstance(sample, Mapping) and counts.keys() - {key}:
            sample = {f"{key}/{input_name}": values for input_name, values in sample.items()}
        _save(folder / f"{counts[key]:07}.npz", sample, f"{name}, sample {number}")
        counts[key] += 1
    for incomplete in range(min(counts.values(), default=0), max(counts.values(), default=0)):
        (folder / f"{incomplete:07}.npz").unlink()


def _save(path: Path, sample: Any, origin: str) -> None:
    """A sample is an array, arrays by name, or arrays in the inputs' order and then any label."""
    import numpy as np

    if isinstance(sample, list | tuple) and any(np.ndim(item) and hasattr(item, "shape") for item in sample):
        sample = {f"arr_{position}": item for position, item in enumerate(sample)}
    named = sample if isinstance(sample, Mapping) else {"x": sample}
    try:
        arrays: dict[str, Any] = {str(key): np.asarray(values) for key, values in named.items()}
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{origin}: is no array ({error}). Pass NumPy arrays.") from None
    if any(values.dtype.kind not in "biuf" for values in arrays.values()):
        raise InputError(f"{origin}: holds values that are no numbers. Pass NumPy arrays.")
    if path.exists():
        arrays = dict(np.load(path)) | arrays
    with path.open("wb") as file:
        np.savez(file, **arrays)
