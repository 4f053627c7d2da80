from edgeq.agent.status import describe_model
from edgeq.store.records import Entry, Release

SENTENCE = "It was evicted to keep the store within its quota. Raise 'store_quota' and add the model again."


def test_the_sentence_in_an_old_store_becomes_a_value_and_status_still_gives_the_sentence():
    reasons = {"fp16": SENTENCE, "int4": "Too poor."}
    stored = {"id": "r", "sha256": "0", "variants": {}, "refused": reasons, "refused_by": "old runtime"}
    release = Release.from_json(stored)
    assert (release.evicted, release.refusals("old runtime")) == (("fp16",), {"int4": "Too poor."})
    assert describe_model(Entry(), release)["refused"] == reasons
    assert SENTENCE not in str(release.to_json()) and Release.from_json(release.to_json()) == release
