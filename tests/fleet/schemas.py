"""Check what went over the wire against the published schemas."""

import json
from importlib.resources import files

from jsonschema import Draft202012Validator

from edgeq.fleet.wire import split_topic

SCHEMAS = {
    path.name.removesuffix(".json"): json.loads(path.read_text())
    for path in (files("edgeq.fleet") / "schemas").iterdir()
}


def validate(messages):
    """Returns the kinds that were seen."""
    kinds = set()
    for topic, payload in list(messages):
        if payload and topic.startswith("edgeq/"):
            kinds.add(kind := split_topic(topic)[1])
            Draft202012Validator(SCHEMAS[kind]).validate(document := json.loads(payload))
            if signed := SCHEMAS[kind].get("properties", {}).get("order"):
                Draft202012Validator(signed["contentSchema"]).validate(json.loads(document["order"]))
    return kinds
