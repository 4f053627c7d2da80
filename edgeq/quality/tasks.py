"""The tasks that edgeq knows. A new one is a file, and a row here."""

from __future__ import annotations

import numpy as np

from edgeq.errors import InputError
from edgeq.quality.boxes import Boxes
from edgeq.quality.classes import Classes
from edgeq.quality.embedding import Embedding
from edgeq.quality.keypoints import Keypoints
from edgeq.quality.masks import Masks
from edgeq.quality.pooled import PooledEmbedding
from edgeq.quality.signal import Signal
from edgeq.quality.speech import Speech
from edgeq.quality.tags import Tags
from edgeq.quality.task import Evidence, Outputs, Task
from edgeq.quality.text import Text
from edgeq.quality.values import values_task
from edgeq.units import format_shape

# The first that recognises a model has it, so the most particular come first.
TASKS: tuple[type[Task], ...] = (
    Speech,
    Text,
    Keypoints,
    Boxes,
    Masks,
    Tags,
    Classes,
    PooledEmbedding,
    Embedding,
    Signal,
)


def recognise(evidence: Evidence, asked: str = "auto") -> Task | None:
    candidates = [kind for kind in TASKS if asked in ("auto", kind.name)]
    layouts = evidence.without_empty_answers()
    # Asking for a task must not change how it is read where it would have been recognised anyway.
    for is_asked in (False, True) if asked != "auto" else (False,):
        for kind in candidates if layouts.answers else ():
            if task := kind.recognise(layouts, is_asked):
                return task
    if asked != "auto":
        shapes = ", ".join(format_shape(output.shape) for output in evidence.answers[0])
        raise InputError(
            f"--task {asked}: outputs of {shapes} fit no layout that edgeq knows for it. "
            "Leave --task out, or give your own --metric."
        )
    return None


def tasks_by_metric(metric: str | None, evidence: Evidence) -> list[Task]:
    """Those that judge a model whose card has this metric. With None the task is guessed from the answers."""
    known = [kind for kind in TASKS if kind.metric == metric]
    task = next(
        filter(None, (kind.recognise(evidence, asked) for kind in known for asked in (False, True))), None
    )
    task = task or (recognise(evidence) if metric is None else None)
    if task:
        return [task]
    return [values_task(evidence, n) for n, output in enumerate(evidence.answers[0]) if output.size]


def answer_agreement(metric: str | None, earlier: Outputs, now: Outputs) -> float:
    """How well an earlier answer of a model stands in for its present one, from 0 to 1."""
    if any(a.shape != b.shape for a, b in zip(earlier, now, strict=True)):
        return 0.0
    if not any(output.size for output in now):
        return 1.0
    with np.errstate(all="ignore"):
        tasks = tasks_by_metric(metric, Evidence([now, earlier]))
        return float(np.nan_to_num(min(each.agreement(earlier, now) for each in tasks)).clip(0, 1))
