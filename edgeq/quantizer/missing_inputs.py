"""Inputs that samples need not hold: state that a model hands back to itself, and further signatures'."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples, made_up_samples, open_samples
from edgeq.formats.samples.stream import Inputs
from edgeq.notes import note, warning
from edgeq.quantizer.model import RunnableModel
from edgeq.runtime.interpreter import ModelRefused
from edgeq.runtime.isolate import isolated
from edgeq.runtime.outputs import Outputs, real_outputs

MOST_STATE_BYTES = 200_000_000  # recorded along a sequence, which is cut short there
FIRST_STEPS = 4  # from which a recorded sequence is recognised
CARRIED = "The state in {names} is carried from each sample to the next, as the application would."
MADE_UP = (
    "the samples hold nothing for {names}, so that signature is verified on made-up inputs alone. "
    "Add arrays of those names."
)


def open_samples_for(model: RunnableModel, path: str, hints: Hints) -> Samples:
    try:
        samples, missing, error = open_samples(path, model.inputs, hints), [], None
    except InputError as refusal:
        given, error = _given_inputs(model, path, hints), refusal
        missing = [n for n in range(len(model.inputs)) if n not in given]
        if not given or not missing:
            raise
        samples = open_samples(path, [model.inputs[n] for n in given], hints)
        samples = _filled_in(samples, model, missing, hints)
    own = [n for n in missing if n < model.main_input_count]
    carried = _state_ports(model, samples, own) if model.main_input_count > 1 else {}
    if error and not carried.keys() >= set(own):
        raise error
    return _with_state_recorded(model, samples, carried) if carried else samples


def _given_inputs(model: RunnableModel, path: str, hints: Hints) -> list[int]:
    given: list[int] = []
    for position in range(len(model.inputs)):
        with suppress(InputError):
            open_samples(path, [model.inputs[n] for n in (*given, position)], hints).inputs(0)
            given.append(position)
    return given


def _names(model: RunnableModel, positions: Sequence[int]) -> str:
    return ", ".join(f"'{(model.inputs[n].name, *model.inputs[n].aliases)[-1]}'" for n in positions)


def _filled_in(samples: Samples, model: RunnableModel, missing: list[int], hints: Hints) -> Samples:
    """State starts at zero, and another signature's inputs are made up."""
    others = tuple(n for n in missing if n >= model.main_input_count)
    made_up = made_up_samples(model.inputs, 0, hints)

    def load(index: int) -> Inputs:
        inputs, invented = samples.load(index), made_up.load(index) if others else []
        for n in missing:
            port = model.inputs[n]
            inputs.insert(n, invented[n] if n in others else port.encode(np.zeros(port.shape)))
        return inputs

    notes = [warning("signature_made_up", MADE_UP, names=_names(model, others))] if others else []
    return replace(samples, load=load, made_up_inputs=others, notes=(*samples.notes, *notes))


def _state_ports(model: RunnableModel, samples: Samples, missing: list[int]) -> dict[int, int]:
    """An input is state if an output has its shape, and the samples leave it out, at zero, or recorded so."""
    first = samples.first(FIRST_STEPS)
    try:
        answers = isolated(lambda: list(real_outputs(model.for_judging().loadable(), model.inputs, first)))
    except ModelRefused:
        return {}
    steps = [[port.decode(x) for port, x in zip(model.inputs, inputs, strict=True)] for inputs in first]
    carried: dict[int, int] = {}
    # From the back, since state follows the real input and output, which may well have its shape.
    for position in reversed(range(model.main_input_count)):
        values = [step[position] for step in steps]
        alike = [n for n, output in enumerate(answers[0]) if output.shape == values[0].shape]
        alike = [n for n in alike if n not in carried.values() and len(answers[0]) > len(carried) + 1]
        if position not in missing and not _is_always_zero(model.inputs[position], samples, position):
            alike = [n for n in alike if _follows(values[1:], answers, n)]
        if alike and values[0].dtype.kind == "f":
            carried[position] = _nearest_name(model, position, alike)
    return carried


def _is_always_zero(port: Port, samples: Samples, position: int) -> bool:
    return not any(port.decode(inputs[position]).any() for inputs in samples)


def _follows(later: Sequence[NDArray[Any]], answers: Sequence[Outputs], output: int) -> bool:
    pairs = list(zip(later, (answer[output] for answer in answers), strict=False))
    return bool(pairs) and all(
        state.shape == fed.shape and np.abs(state - fed).max() < 0.01 * np.abs(fed).max()
        for state, fed in pairs
    )


def _nearest_name(model: RunnableModel, position: int, outputs: list[int]) -> int:
    """'h_in' goes with 'h_out'. Where names tell nothing, the last output goes with the last input."""

    def words(port: Port) -> set[str]:
        return set(re.findall("[a-z]+", (*port.aliases, port.name)[0].lower()))

    own = words(model.inputs[position])
    return max(outputs, key=lambda n: (len(own & words(model.outputs[n])), n))


def _with_state_recorded(model: RunnableModel, samples: Samples, carried: Mapping[int, int]) -> Samples:
    """Each sample gets the state that the source has by then, so that any one of them can run alone."""
    first = samples.inputs(0)
    samples = samples.first(max(MOST_STATE_BYTES // sum(first[n].nbytes for n in carried), 2))
    sequence = replace(samples, carried=carried, in_sequence=True)

    def record() -> list[list[NDArray[Any]]]:
        answers = real_outputs(model.for_judging().loadable(), model.inputs, sequence)
        return [[model.inputs[n].encode(answer[at]) for n, at in carried.items()] for answer in answers]

    before = dict(zip(samples.indices[1:].tolist(), isolated(record), strict=False))

    def load(index: int) -> Inputs:
        state = dict(zip(carried, before.get(index, ()), strict=False))
        return [state.get(n, values) for n, values in enumerate(samples.load(index))]

    carrying = note("state_carried", CARRIED, names=_names(model, sorted(carried)))
    return replace(sequence, load=load, notes=(*samples.notes, carrying))
