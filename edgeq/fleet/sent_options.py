"""The sample options that an order may hold. None of them names a file, so no order can carry a metric."""

from __future__ import annotations

import json

from edgeq.errors import InputError
from edgeq.fleet.actions import Document
from edgeq.fleet.wire import OPTION_PROTOCOLS, Rejected, dig
from edgeq.options.declaring import flag_for
from edgeq.options.groups import SampleOptions

# An edgeq of this protocol refuses a whole desired state, or its own journal, for a name in `options` that it
# does not know. So newer ones go in `later_options`, where any edgeq passes over what it does not know.
LAST_STRICT_PROTOCOL = 2


def options_to_json(options: SampleOptions) -> Document:
    """The keys of a release that hold them."""
    document: Document = {"options": {}}
    for name, value in options.given().items():
        if protocol := OPTION_PROTOCOLS.get(name):
            key = "options" if protocol <= LAST_STRICT_PROTOCOL else "later_options"
            document.setdefault(key, {})[name] = list(value) if isinstance(value, tuple) else value
    return document


def options_from_json(release: object) -> SampleOptions:
    """Takes only what `options_to_json` would write, and none of the other spellings that people may type."""
    first, later = (dig(release, dict, key) or {} for key in ("options", "later_options"))
    given = first | {name: value for name, value in later.items() if name in OPTION_PROTOCOLS}
    try:
        options = SampleOptions.checked(given)
    except InputError:
        raise Rejected("malformed") from None
    written = options_to_json(options)
    understood = written["options"] | written.get("later_options", {})
    if json.dumps(understood, sort_keys=True) != json.dumps(given, sort_keys=True):
        raise Rejected("malformed")
    return options


def flags_beyond(protocol: int, options: SampleOptions) -> list[str]:
    """Those in use that a device of this protocol would leave out in silence."""
    later = (name for name, first in OPTION_PROTOCOLS.items() if first > protocol)
    return [flag_for(name) for name in later if not options.is_default(name)]
