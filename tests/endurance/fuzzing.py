"""Feed a reader seeded, mangled files, under a cap on CPU time and on memory."""

import random
import re
import resource
import signal
import traceback
import warnings
from collections import Counter
from pathlib import Path

from edgeq.errors import InputError
from edgeq.runtime.isolate import isolated

CPU_SECONDS = 10  # for one input; CPU time, so that a loaded machine changes nothing
MEMORY_BYTES = 1 << 30
LONGEST_MESSAGE = 600
EDGES = [
    n.to_bytes(size, "little")
    for size in (1, 2, 4)
    for n in (0, 1, 2, 9, 64, 2 ** (8 * size - 1) - 1, 2 ** (8 * size - 1), 2 ** (8 * size) - 1)
]
ODD_TEXT = [
    *("", "~", "[]", "{}", "[[a]]", "{a: b}", "*x", "&x [*x]", "!!set x", "? ", "---", "%", "|", "'", "\t"),
    *("-1", "0", "1e308", "1e-320", "9" * 400, "1,000", ".nan", "nan", "inf", "0x10", "٣", "²", "1e308TB"),
    *('"\\0"', '"\\ud800"', '"\\U7fffffff"', '"~\\0"', "~nobody", "../..", "/", "é" * 300, "\x1b[2J", "\0"),
]
ODD_VALUES = [
    *(None, True, -1, 0, 3, 2**31, 2**40, 10**400, 0.5, 1e308, float("nan")),
    *("", "../x", "\ud800", "é" * 99, "é" * 999, [], [[]], {}, {"": {}}),
]


class Hung(BaseException):
    """Not an Exception, so that no reader can take it for damage."""


def mangle_bytes(content, chance):
    mangled = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 4))):
        at, way = chance.randrange(len(mangled) or 1), chance.random()
        if way < 0.5:
            edge = chance.choice(EDGES)
            at -= at % len(edge)
            mangled[at : at + len(edge)] = edge
        elif way < 0.75:
            mangled[at : at + 1] = chance.randbytes(1)
        elif way < 0.93:
            at, start = at & ~3, chance.randrange(len(content)) & ~3
            mangled[at : at + 4] = content[start : start + 4]
        else:
            del mangled[at : at + chance.choice((1, 4, len(content)))]
    return bytes(mangled)


def words_of(text):
    """Text and separators in turn."""
    return re.split(r"(:? |\n|[,{}\[\]=]+)", text)


def mangle_words(words, chance):
    words = list(words)
    values = [at for at in range(0, len(words), 2) if words[at] and words[at + 1 : at + 2] != [": "]]
    for _ in range(chance.choice((1, 1, 1, 2))):
        at = chance.choice(values) if values and chance.random() < 0.8 else chance.randrange(len(words))
        words[at] = chance.choice(ODD_TEXT if chance.random() < 0.75 else words)
    content = "".join(words).encode(chance.choice(("utf-8",) * 9 + ("utf-16",)))
    return mangle_bytes(content, chance) if content and chance.random() < 0.15 else content


def mangle_value(value, chance):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy = value.copy()
    place = chance.choice(list(copy)) if isinstance(copy, dict) else chance.randrange(len(copy))
    copy[place] = mangle_value(copy[place], chance)
    return copy


def writing(path, mangle):
    """A `make` for `fuzz`, from a function that gives the bytes."""

    def make(chance):
        path.write_bytes(mangle(chance))
        return path

    return make


def _hang(*_):
    raise Hung


def _feed(count, make, read, refusals):
    mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + MEMORY_BYTES,) * 2)
    signal.signal(signal.SIGPROF, _hang)
    warnings.simplefilter("ignore")
    seen, faults = Counter(), {}
    for seed in range(count):
        path = make(random.Random(seed))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            try:
                read(path)
                seen["read"] += 1
            except refusals as error:
                assert len(str(error).replace(str(path.parent), "")) < LONGEST_MESSAGE, "a long message"
                seen[getattr(error, "reason", "refused")] += 1
        except (Exception, Hung) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((each for each in reversed(frames) if "/edgeq/" in each.filename), frames[-1])
            where = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            faults.setdefault(where, f"{where}, seed {seed}: {error!r:.200}")
    return seen, list(faults.values())


def fuzz(count, make, read, refusals=InputError):
    """`make(chance)` writes a file and gives its path. Counts what was read and refused, by any reason."""
    seen, faults = isolated(lambda: _feed(count, make, read, refusals))
    print(dict(seen), *faults, sep="\n")
    assert not faults, "\n".join(faults)
    return seen
