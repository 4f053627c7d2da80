"""A detector's and a segmenter's figures, by an outside judge: vision.py JUDGE.py DETECTOR SEGMENTER [ROW...]

The judge unpacks labelled photos, and scores on those that took no part in calibration.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import compared_samples
from edgeq.quantizer.request import Request
from edgeq.quantizer.verify import Reference

judge, detector, segmenter, *chosen = sys.argv[1:]
EVERY_CONVOLUTION = """
layers:
  - {operator: CONV_2D, weights: int8, activations: int8}
  - {operator: DEPTHWISE_CONV_2D, weights: int8, activations: int8}
"""
PIXELS = ["--image-mean", 0, "--image-std", 255]
ANY_QUALITY = ["--min-quality", 0]


def lines_of(*command):
    done = subprocess.run([sys.executable, "-B", *map(str, command)], capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else sys.exit(done.stderr)


def edgeq(*words):
    return json.loads(lines_of("-m", "edgeq", *words, "--json"))


def latencies_ms(paths):
    models, request = [open_model(Path(path)) for path in paths], Request(str(paths[0]), effort="best")
    reference = Reference.of(models[0], compared_samples(models[0], request), request)
    return [timing.latency_ms for timing in reference.time(models, 2)]


with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    lines_of(judge, "photos", work)
    photos, unlabelled, recipe = work / "coco/images", work / "unlabelled", work / "recipe.yaml"
    unlabelled.mkdir()
    for photo in (photos / "val").iterdir():
        (unlabelled / photo.name).write_bytes(photo.read_bytes())
    recipe.write_text(EVERY_CONVOLUTION)
    rows = {
        "int8": (detector, "-p", "int8", *PIXELS),
        "strict": (detector, "-p", "int8", "--strict", *ANY_QUALITY, *PIXELS),
        "int4": (detector, "-p", "int4", *ANY_QUALITY, *PIXELS),
        "mixed4_8": (detector, "-p", "mixed4_8", *PIXELS),
        "convolutions": (detector, "-p", "int8", "--recipe", recipe, *ANY_QUALITY, *PIXELS),
        "segmenter": (segmenter, "-p", "mixed8_16", "--target-quality", 0.98),
    }
    print(
        "| run | bytes | kept, by the judge | reported, with labels | without | latency ÷ source's | time |"
    )
    print("| --- " * 7 + "|")
    for name in chosen or rows:
        (source, *options), output = rows[name], work / f"{name}.tflite"
        start = time.perf_counter()
        card = edgeq("quantize", source, "-o", output, "--data", photos / "train", *options)
        seconds, task = time.perf_counter() - start, "boxes" if source == detector else "masks"
        score = json.loads(lines_of(judge, task, source, output).splitlines()[-1])
        preparation = PIXELS if source == detector else []
        reported = [
            edgeq("compare", source, output, "--data", data, *preparation)["cards"][1]["quality"]
            for data in (photos / "val", unlabelled)
        ]
        before, after = latencies_ms([source, output])
        print(
            f"| {name} | {card['bytes']:,} | {score.get('kept', score.get('miou')):.3f} | {reported[0]:.3f} "
            f"| {reported[1]:.3f} | {after / before:.2f} | {seconds:.0f} s |",
            flush=True,
        )
