"""What a model that was found in a program is waiting for, until its first ladder is built."""

from __future__ import annotations

import os

from edgeq.store.captured import FEWEST_TO_BUILD, are_enough, kept_files, read_consent
from edgeq.store.consent import USUAL_COUNT
from edgeq.store.locks import is_held
from edgeq.store.records import GATHERING, TOO_FEW_INPUTS, Release
from edgeq.store.store import CAPTURED, RELEASE, Store

NONE_KEPT = "No inputs are kept, as 'keep_inputs' is off for it, and nothing can be built without them."


def waiting_reason(store: Store, name: str, release: Release, has_daemon: bool) -> str:
    folder, captured = store.release_folder(name, release.id), store.folder(name) / CAPTURED
    if is_held(folder):
        return "Its ladder is being built."
    if failure := release.failed.get(GATHERING):
        return f"The source runs, as its build failed. {failure}"
    next_step = (
        "the daemon does when the device can afford it" if has_daemon else "a longer run does by itself"
    )
    if release.has_samples:
        return f"Its build is unfinished. 'edgeq build' goes on with it now, and {next_step}."
    if not captured.exists():
        return f"The source runs. {NONE_KEPT}"
    files = kept_files(captured)
    if not files and not os.access(captured, os.R_OK):  # it is another user's
        return "Waiting for real inputs, so the source runs."
    tried_ns = (folder / RELEASE).stat().st_mtime_ns
    if TOO_FEW_INPUTS in release.failed and all(file.changed_ns <= tried_ns for file in files):
        return f"Waiting for real inputs, so the source runs. {release.failed[TOO_FEW_INPUTS]}"
    consent = read_consent(captured)
    if consent and files and are_enough(files, consent):
        return (
            f"The source runs, and {len(files)} inputs are kept. 'edgeq build' builds now, and {next_step}."
        )
    return (
        f"Waiting for real inputs: {len(files)} of {consent.count if consent else USUAL_COUNT} are kept, "
        f"and the source runs. With {FEWEST_TO_BUILD} that differ, 'edgeq build' need not wait."
    )
