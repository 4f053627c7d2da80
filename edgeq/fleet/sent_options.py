"""The sample options that an order may hold. None of them names a file, so no order can carry a metric."""

from __future__ import annotations

import json

from edgeq.errors import InputError
from edgeq.fleet.actions import Document
from edgeq.fleet.wire import OPTION_PROTOCOLS, Rejected
from edgeq.options.declaring import flag_for
from edgeq.options.groups import SampleOptions


def options_to_json(options: SampleOptions) -> Document:
    sent = {name: value for name, value in options.given().items() if name in OPTION_PROTOCOLS}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in sent.items()}


def options_from_json(document: Document) -> SampleOptions:
    """Takes only what `options_to_json` would write, and none of the other spellings that people may type."""
    try:
        options = SampleOptions.checked(document)
    except InputError:
        raise Rejected("malformed") from None
    if json.dumps(options_to_json(options), sort_keys=True) != json.dumps(document, sort_keys=True):
        raise Rejected("malformed")
    return options


def flags_beyond(protocol: int, options: SampleOptions) -> list[str]:
    """Those in use that a device of this protocol would refuse, or would leave out in silence."""
    later = (name for name, first in OPTION_PROTOCOLS.items() if first > protocol)
    return [flag_for(name) for name in later if not options.is_default(name)]
