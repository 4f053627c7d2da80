"""Sound, text and token vectors are judged by what a program makes of them."""

import numpy as np
import pytest

from edgeq.formats.port import Port
from edgeq.quality.scores import softmax
from edgeq.quality.tasks import answer_agreement
from edgeq.quality.text import edit_distance
from tests.quality.judging import judge, judge_of, noise

TOKENS = Port("ids", (1, 1), np.dtype("int64"), free_axes=(1,))
MASK = Port("attention_mask", (1, 1), np.dtype("int64"), free_axes=(1,))


def tune(seed, phase=0.0, hiss=0.0, first_note=2048):
    """Four notes over a faint breath."""
    pitches = np.repeat(np.random.default_rng(seed).uniform(0.05, 0.6, 4), [first_note, 2048, 2048, 2048])
    breath = np.random.default_rng(9).normal(0, 0.003, len(pitches))
    added = np.random.default_rng(seed).normal(0, hiss, len(pitches))
    return (0.3 * np.sin(np.cumsum(pitches) + phase) + breath + added).astype("f")[None, None]


def tunes(**changes):
    return [[tune(seed, **changes) for seed in range(4)]]


def test_sound_is_judged_by_its_spectrum_and_not_by_its_phase():
    assert judge(tunes(), tunes(), inputs=[TOKENS]).value == 1
    turned = judge(tunes(), tunes(phase=2.0), inputs=[TOKENS])
    assert turned.metric == "spectrum" and turned.value > 0.85
    hissing = [tunes(hiss=level) for level in (0.0003, 0.001, 0.01)]
    qualities = [judge(tunes(), each).value for each in hissing]
    assert qualities[0] > qualities[1] > 0.5 > qualities[2]
    assert noise(tunes(), hissing[0]) < noise(tunes(), hissing[1]) < noise(tunes(), hissing[2])


def test_a_sound_of_another_length_is_aligned_and_pays_for_the_difference():
    longer, far_longer = (judge(tunes(), tunes(first_note=length)).value for length in (2304, 6144))
    assert longer > 0.7 > far_longer
    assert judge(tunes(), [[np.zeros((1, 1, 0), "f")] * 4]).value == 0


def test_a_model_that_cleans_a_sound_keeps_its_waveform_and_a_long_vector_is_no_sound():
    microphone = Port("wave", (1, 8192), np.dtype("f"))
    assert judge(tunes(), tunes(), inputs=[microphone]).metric == "snr"
    vectors = [np.random.default_rng(0).normal(0, 0.1, (4, 1, 4096))]
    assert judge(vectors, vectors).metric != "spectrum"
    odds = [softmax(-np.square(np.arange(4096) - np.arange(100, 500, 100).reshape(4, 1, 1)) / 50)]
    assert judge(odds, odds).metric == "accuracy"


def spelled(lines, shift=0, blank=0, hold=1):
    """Logits of 40 frames, with a character in every fourth."""
    paths = np.full((len(lines), 40), blank)
    for frame in range(hold):
        paths[:, shift + frame :: 4] = lines
    return [8.0 * np.eye(30, dtype="f")[paths][:, None]]


LINES = np.random.default_rng(0).integers(1, 26, (10, 10))


@pytest.mark.parametrize("blank", [0, 29])
def test_text_is_recognised_and_only_changed_characters_count(blank):
    source = spelled(LINES, blank=blank)
    odds = [softmax(source[0])]
    assert judge(odds, odds, inputs=[Port("x", (1, 3, 48, 320), np.dtype("f"))]).metric == "characters"
    moved = judge(source, spelled(LINES, shift=1, blank=blank, hold=2))
    assert (moved.metric, moved.value) == ("characters", 1) and moved.divergence > 0
    misread = LINES.copy()
    misread[:3, 4], misread[5:7, 0] = 27, blank
    assert judge(source, spelled(misread, blank=blank)).value == pytest.approx(0.95, abs=0.002)


def test_a_character_that_the_source_doubts_costs_little_when_it_changes():
    misread = LINES.copy()
    misread[:, 4] = 27
    torn = [np.maximum(spelled(LINES)[0], 0.99 * spelled(misread)[0])]
    assert judge(torn, spelled(misread)).value > 0.97 > 0.91 > judge(spelled(LINES), spelled(misread)).value


def test_a_tagger_or_a_detector_is_not_taken_for_text_unless_it_is_asked_for():
    assert judge(spelled(LINES), spelled(LINES), inputs=[TOKENS]).metric != "characters"
    detections = [*spelled(LINES), np.random.default_rng(0).uniform(size=(10, 1, 40, 4))]
    assert judge(detections, detections).metric != "characters"
    held = spelled(LINES, hold=3)
    assert judge(held, held).metric != "characters"
    assert judge(held, held, task="text").metric == "characters"


@pytest.mark.parametrize(
    ("one", "other", "edits"), [("kitten", "sitting", 3), ("", "ab", 2), ("ab", "", 2), ("ac", "abbc", 2)]
)
def test_the_edit_distance_is_levenshteins(one, other, edits):
    assert edit_distance(*(np.array(list(map(ord, word))) for word in (one, other))) == edits


def test_token_vectors_are_pooled_under_the_mask_and_changed_neighbours_are_counted():
    source = np.random.default_rng(0).normal(size=(12, 1, 6, 128))
    inputs = [np.ones((1, 6), int), np.array([[1, 1, 1, 1, 0, 0]])]
    made, _ = judge_of([source], inputs=[TOKENS, MASK])

    def judged(variant):
        pairs = zip(source, variant, strict=True)
        rows = [made.compare(made.expect([wanted], None, 0, inputs), [got]) for wanted, got in pairs]
        return made.quality(rows, np.ones(12)), made.remarks(rows)[0].fields["changed"]

    alike = source[:, :, [1, 0, 3, 2, 4, 5]]
    alike[:, :, 4:] = 50
    quality, changed = judged(alike)
    assert (quality.metric, quality.value, changed) == ("pooled_cosine", 1, 0)
    assert judged(source[::-1])[1] > 6


def test_a_stored_cosine_still_compares_each_token():
    tokens = np.random.default_rng(0).normal(size=(1, 6, 128))
    assert answer_agreement("cosine", [tokens], [tokens[:, ::-1]]) < 0.5
    assert answer_agreement("pooled_cosine", [tokens], [tokens[:, ::-1]]) > 0.999


def test_outputs_may_be_empty_and_a_sample_of_another_length_is_lost_alone():
    rows = [np.random.default_rng(n).normal(size=(n % 3, 16)) for n in range(10)]
    assert judge([rows], [[1.01 * each for each in rows]]).value == 0.99
    assert judge([rows], [[rows[1], *rows[1:]]]).value == 0.9
