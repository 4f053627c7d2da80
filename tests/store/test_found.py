"""A found model's stored examples: a running sum, which a program gave the rows 0..3, 4..7 and so on."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgeq
from edgeq.formats.samples import open_samples
from edgeq.store.captured import kept_files, read_consent
from edgeq.store.found import name_of
from edgeq.store.input_file import stored_calls
from edgeq.store.locks import holding, is_held
from edgeq.store.store import Store

EXAMPLES = Path(__file__).with_name("found-model-1")
ROWS = np.arange(128, dtype=np.float32).reshape(32, 1, 1, 4)


def test_the_stored_records_and_inputs_are_still_read(tmp_path):
    shutil.copytree(EXAMPLES / "models", tmp_path / "models", symlinks=True)
    store, captured = Store(tmp_path), tmp_path / "models/sum/captured"
    release, consent = store.live("sum")[1], read_consent(captured)
    assert (release.found_by, release.is_gathering, name_of(store, release.sha256)) == ("exec", True, "sum")
    assert (consent.count, consent.most_bytes, consent.is_first_set) == (128, 250_000_000, True)
    calls = [call for file in kept_files(captured) for call in stored_calls(np.load(file.path))]
    assert np.array_equal(calls, ROWS)
    with edgeq.Model("sum", tmp_path) as model:
        gathered = open_samples(EXAMPLES / "gathered.npz", model.inputs)
    assert gathered.in_sequence and np.array_equal(list(gathered), ROWS)


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
def test_a_child_that_was_forked_under_a_lock_does_not_keep_it(tmp_path):
    reading, writing = os.pipe()
    with holding(tmp_path):
        if (child := os.fork()) == 0:
            os.read(reading, 1)
            os._exit(0)
    try:
        assert not is_held(tmp_path)
    finally:
        os.write(writing, b"x")
        os.waitpid(child, 0)
