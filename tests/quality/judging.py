"""Judge arrays of samples × outputs, with no model behind them."""

import numpy as np

from edgeq.quality.judge import Judge
from edgeq.quality.task import Evidence


def answers(outputs):
    return [list(answer) for answer in zip(*outputs, strict=True)]


def judge_of(source, labels=None, task="auto", metric=None, annotations=None, **facts):
    """The judge, and what it expects of each sample."""
    wanted = answers(source)
    truths = [annotations.load(n) for n in range(len(wanted))] if annotations else ()
    evidence = Evidence(wanted, labels=labels, annotations=annotations, truths=truths, **facts)
    made = Judge(evidence, task, metric)
    given = truths or ([None] * len(wanted) if labels is None else labels)
    return made, [
        made.expect(answer, label, n) for n, (answer, label) in enumerate(zip(wanted, given, strict=True))
    ]


def judge(source, variant, labels=None, weights=None, steady=False, **options):
    made, expected = judge_of(source, labels, set_aside=steady, **options)
    rows = list(map(made.compare, expected, answers(variant)))
    return made.quality(rows, np.ones(len(rows)) if weights is None else weights)


def noise(source, variant, labels=None, **options):
    made, expected = judge_of(source, labels, **options)
    return np.mean(list(map(made.noise, expected, answers(variant))), 0).max()


def expected_loss(source, noise, labels=None, **options):
    made, expected = judge_of(source, labels, **options)
    return made.expected_loss(noise, expected, np.ones(len(expected)))
