import base64
import io
import re
from dataclasses import replace

import numpy as np
from PIL import Image

from edgeq.card import MADE_UP
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import checked_samples
from edgeq.quantizer.reporting.advice import advice
from edgeq.quantizer.reporting.differences import differences_sections
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import Reference
from tests.policy.measured import ladder, rung
from tests.quantizing import quantize
from tests.tiny_models import classifier, save, write_samples
from tests.vision_models import BY_255, detector, segmenter, write_photos


def sections(folder, source, variant, data):
    source, variant = (open_model(save(x, folder / f"{n}.tflite")) for n, x in enumerate((source, variant)))
    request = Request("", **BY_255)
    reference = Reference.of(source, checked_samples(str(data), source, request), request)
    return differences_sections(reference, variant, "int4")


def pictures(page, kind):
    found = re.findall(rf"data:image/{kind};base64,([^)]*)", page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


def test_the_rung_to_take_is_the_cheapest_that_holds_the_target():
    cards = [rung(ladder("efficientnet-lite0"), name) for name in ("float", "fp16", "int8")]
    assert advice(cards, 0.99, 0.9)[0].startswith("Take int8,")
    cards[2] = replace(cards[2], quality=0.95, quality_low=0.93, quality_high=0.97)
    first, *_, last = advice(cards, 0.99, 0.9)
    assert "int8" not in first and last.startswith("If less quality will do, take int8")
    assert advice([cards[0], cards[2]], 0.99, 0.96) == [
        "Keep the source: no cheaper rung is shown to hold quality 0.99."
    ]
    assert "--data" in advice([replace(card, quality_basis=MADE_UP) for card in cards], 0.99, 0.9)[0]


def test_a_source_is_not_told_to_take_the_precision_that_it_has():
    for precision, time_share in (("fp16", 0.7), ("int8", 0.9)):
        again = replace(rung(ladder("efficientnet-lite0"), precision), quality=1.0, quality_low=1.0)
        source = replace(
            again, name=f"{precision}-source", bytes=again.bytes + 16, cpu_ms=again.cpu_ms / time_share
        )
        (only,) = advice([source, again], 0.99, 0.9)
        assert only.startswith("Keep the source")
    assert advice([replace(source, cpu_ms=2 * again.cpu_ms), again], 0.99, 0.9)[0].startswith("Take int8")


def test_the_photos_with_a_lost_object_are_drawn_and_its_class_is_named_as_text(tmp_path):
    photos = write_photos(tmp_path / "photos", 8, names="[red, '<img src=x>']")
    page = sections(tmp_path, detector(), detector((25, 0)), photos)
    assert page.count("<small>source: 2 found; int4: 1") == page.count("<figure") == 4
    assert page.count("<rect") == 4 * 3 and len(pictures(page, "jpeg")) == 4
    assert "<td>&lt;img src=x&gt;</td><td>4</td><td>1.000</td><td>0.000</td>" in page
    assert "<img" not in page and "<td>red" not in page


def test_masks_are_drawn_for_both_models_with_the_pixels_that_differ(tmp_path):
    page = sections(tmp_path, segmenter(), segmenter((25, 0)), write_photos(tmp_path / "photos", 2))
    assert [np.count_nonzero(overlay[..., 3]) for overlay in pictures(page, "png")] == [32, 16, 16]
    assert "<td>class 2</td><td>1</td><td>1.000</td><td>0.000</td>" in page


def test_a_classifier_on_arrays_shows_the_answers_that_changed(tmp_path):
    samples = write_samples(tmp_path / "x.npz")
    page = sections(tmp_path, classifier(), classifier(seed=1), samples)
    answers = re.findall(r"<small>source: (class \d); int4: (class \d)", page)
    assert len(answers) == 6 and all(before != after for before, after in answers)
    assert "same answer on all 64 photos" in sections(tmp_path, classifier(), classifier(), samples)


def test_a_detector_s_report_has_every_section_and_stands_alone(tmp_path):
    options = {"data": str(write_photos(tmp_path / "photos", 32)), "effort": "fast", **BY_255}
    quantize(tmp_path, detector(), "int8", calibrate=False, report=tmp_path / "report.html", **options)
    page = (tmp_path / "report.html").read_text()
    headings = ["The ladder", "Photos that differ most", "Classes that lost most", "Layers"]
    assert re.findall("<h2>(.*?)</h2>", page) == headings and "quality 0.99" in page
    assert "<th>estimated quality</th>" in page and "<th>CPU time</th>" in page
    assert "img-src data:" in page and not re.search(r"url\((?!data:)|src=|href=", page)


def test_unnamed_classes_as_many_as_cocos_get_its_names_and_the_page_says_so(tmp_path, monkeypatch):
    photos = write_photos(tmp_path / "photos", 8)
    (photos / "data.yaml").unlink()
    assert "<td>class 1</td>" in sections(tmp_path, detector(), detector((25, 0)), photos)
    monkeypatch.setattr("edgeq.quantizer.reporting.differences.COCO", ["person", "bicycle"])
    page = sections(tmp_path, detector(), detector((25, 0)), photos)
    assert "<td>bicycle</td>" in page and "these are COCO's names" in page
