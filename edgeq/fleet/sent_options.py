"""The sample options that an order may hold. None of them names a file, so no order can carry a metric."""

from __future__ import annotations

import json

from edgeq.errors import InputError
from edgeq.fleet.wire import OPTION_PROTOCOLS, WORD_PROTOCOLS, Document, Rejected, require
from edgeq.options.declaring import flag_for
from edgeq.options.groups import SampleOptions

# An edgeq of this protocol refuses a whole desired state, or its own journal, for a name in `options` that it
# does not know. So newer ones go in `later_options`, where any edgeq passes over what it does not know.
LAST_STRICT_PROTOCOL = 2
# Any edgeq refuses a word that it does not know, so a later word goes under a later name, such as `task_4`.
LATER_NAMES = {f"{name}_{protocol}": name for (name, _), protocol in WORD_PROTOCOLS.items()}


def options_to_json(options: SampleOptions) -> Document:
    """The keys of a release that hold them."""
    document: Document = {"options": {}}
    for name, value in options.given().items():
        if isinstance(value, str) and (protocol := WORD_PROTOCOLS.get((name, value))):
            document.setdefault("later_options", {})[f"{name}_{protocol}"] = value
        elif protocol := OPTION_PROTOCOLS.get(name):
            key = "options" if protocol <= LAST_STRICT_PROTOCOL else "later_options"
            document.setdefault(key, {})[name] = list(value) if isinstance(value, tuple) else value
    return document


def options_from_json(release: Document) -> SampleOptions:
    """Takes only what `options_to_json` would write, and none of the other spellings that people may type."""
    first, later = release.get("options", {}), release.get("later_options", {})
    require(type(first) is type(later) is dict)
    given = first | {
        name: value for name, value in later.items() if name in (*OPTION_PROTOCOLS, *LATER_NAMES)
    }
    try:
        options = SampleOptions.checked(
            {LATER_NAMES.get(name) or name: value for name, value in given.items()}
        )
    except InputError:
        raise Rejected("malformed") from None
    written = options_to_json(options)
    understood = written["options"] | written.get("later_options", {})
    require(json.dumps(understood, sort_keys=True) == json.dumps(given, sort_keys=True))
    return options


def flags_beyond(protocol: int, options: SampleOptions) -> list[str]:
    """Those in use that a device of this protocol would leave out in silence."""
    later = (name for name, first in OPTION_PROTOCOLS.items() if first > protocol)
    flags = [flag_for(name) for name in later if not options.is_default(name)]
    later_words = (choice for choice, first in WORD_PROTOCOLS.items() if first > protocol)
    return flags + [
        f"{flag_for(name)} {word}" for name, word in later_words if getattr(options, name) == word
    ]
