"""Run a network a part at a time, so that each layer's inputs cost only the layers since the last one."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from edgeq.formats.samples import Samples
from edgeq.kernels.linear import Floats
from edgeq.quantizer.float_graph import Arrays, OpenPart, Part, PartSession
from edgeq.quantizer.network import Activation, Network


class Replay:
    """What crosses the last cut is held for as many samples as fit.

    The other samples go through the same parts again, so the room that there is changes no value.
    """

    def __init__(
        self, network: Network, open_part: OpenPart, samples: Samples, held_bytes: int, threads: int
    ) -> None:
        self._network, self._open_part, self._samples = network, open_part, samples
        self._held_bytes, self._threads = held_bytes, threads
        self._made_at = {tensor: n for n, node in enumerate(network.nodes) for tensor in node.outputs}
        self._last_read_at = {tensor: n for n, node in enumerate(network.nodes) for tensor in node.inputs}
        self._parts: list[Part] = []  # up to the last cut
        self._sessions: dict[Part, PartSession] = {}
        self._held: deque[Arrays] = deque()

    def values(self, wanted: Activation, count: int) -> Iterator[Floats]:
        """For the first `count` samples. Read them to the end."""
        start, given = self._cut
        if wanted not in given and self._made_at.get(wanted, -1) < start:
            self._parts, self._held = [], deque()
        part, can_cut = self._part_up_to(wanted)
        if can_cut:
            yield from self._advance(part, wanted, count)
        else:
            for number in range(count):
                inputs = self._held[number] if number < len(self._held) else self._at_cut(number)
                yield self._run(part, inputs)[0]
        if len(self._held) >= count or not can_cut:
            self._sessions = {}  # they are only worth their memory while samples keep going through them

    @property
    def _cut(self) -> tuple[int, tuple[Activation, ...]]:
        return (self._parts[-1].end, self._parts[-1].outputs) if self._parts else (0, self._network.inputs)

    def _part_up_to(self, wanted: Activation) -> tuple[Part, bool]:
        """The next part, and whether all that later ones read can be carried over its end."""
        start, given = self._cut
        nodes = self._network.nodes
        if wanted in given:
            return Part(start, start, given, (wanted,)), False
        if self._network.has_state:  # a part would miss what later ones store
            return Part(0, len(nodes), given, (wanted,)), False
        end = self._made_at[wanted] + 1
        known = (*given, *(tensor for node in nodes[start:end] for tensor in node.outputs))
        crossing = tuple(tensor for tensor in known if self._last_read_at.get(tensor, -1) >= end)
        can_cut = self._network.portable.issuperset(crossing)
        return Part(start, end, given, crossing if can_cut else (wanted,)), can_cut

    def _advance(self, part: Part, wanted: Activation, count: int) -> Iterator[Floats]:
        earlier, self._held = self._held, deque()
        room = self._held_bytes
        number = 0
        while number < count or (earlier and room >= 0):
            outputs = self._run(part, earlier.popleft() if earlier else self._at_cut(number))
            room -= sum(values.nbytes for values in outputs)
            if room >= 0:
                self._held.append(outputs)
            if number < count:
                yield outputs[part.outputs.index(wanted)]
            number += 1
        self._parts.append(part)

    def _at_cut(self, number: int) -> Arrays:
        values = self._samples.inputs(number)
        for part in self._parts:
            values = self._run(part, values)
        return values

    def _run(self, part: Part, inputs: Arrays) -> Arrays:
        found = dict(zip(part.inputs, inputs, strict=True))
        if made := tuple(tensor for tensor in part.outputs if tensor not in found):
            if part not in self._sessions:
                only_made = Part(part.start, part.end, part.inputs, made)
                self._sessions[part] = self._open_part(only_made, inputs, self._threads)
            found |= zip(made, self._sessions[part].run(inputs), strict=True)
        return [found[tensor] for tensor in part.outputs]
