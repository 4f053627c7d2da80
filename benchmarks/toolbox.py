"""Check the toolbox on real models, through the command line. Exits 1 if a target is missed.

usage: python benchmarks/toolbox.py [embeddings] [memory] [pytorch] [onnx] [denoiser] [savedmodel]
Needs edgeq[onnx], torch, transformers and safetensors; savedmodel needs only edgeq[tensorflow].
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from processes import cost_of

ZOO = Path(__file__).resolve().parents[2] / "shared/zoo"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 8
EDGEQ = [sys.executable, "-m", "edgeq"]
# Model-written parts, joined into 216 sentences.
SUBJECTS = (
    "The engineer",
    "A tired nurse",
    "My neighbour",
    "Our teacher",
    "The city council",
    "An old sailor",
)
DEEDS = (
    "repaired the pump",
    "sold three horses",
    "cooked lentil soup",
    "denied the report",
    "lost a key",
    "sang",
)
TIMES = (
    "before dawn.",
    "during the storm.",
    "in 1987.",
    "without asking anyone.",
    "at the market.",
    "again.",
)
SENTENCES = [" ".join(parts) for parts in itertools.product(SUBJECTS, DEEDS, TIMES)]

Figures = Iterator[tuple[str, bool]]


def edgeq(*words: object) -> dict:
    done = subprocess.run([*EDGEQ, *map(str, words), "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def download(model: str, name: str = "model.safetensors") -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, name)


def tokens(sentences: list[str]) -> dict[str, np.ndarray]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding(length=14)
    tokenizer.enable_truncation(14)
    rows = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}


def embeddings(work: Path) -> Figures:
    import torch
    from safetensors.torch import load_file
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig.from_json_file(download(MINILM, "config.json"))).eval()
    inputs = {name: torch.from_numpy(values) for name, values in tokens(SENTENCES[::2]).items()}

    def embed(weights: object) -> torch.Tensor:
        assert not model.load_state_dict(load_file(weights), strict=False).missing_keys
        with torch.no_grad():
            return (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)

    wanted = embed(download(MINILM))
    for precision, shrink, target in (("int8", 3.7, 0.999), ("int4", 6.5, 0.97)):
        card = edgeq("quantize", download(MINILM), "-o", work / "packed", "-p", precision)
        edgeq("dequantize", work / "packed", "-o", work / "float")
        ratio = card["source_bytes"] / card["bytes"]
        cosine = float(torch.cosine_similarity(wanted, embed(work / "float")).mean())
        yield (
            f"MiniLM {precision}: {ratio:.2f}× smaller, cosine {cosine:.5f}",
            ratio >= shrink and cosine >= target,
        )


def memory(work: Path) -> Figures:
    cost = cost_of([*EDGEQ, "quantize", download("openai-community/gpt2"), "-o", work / "gpt2", "-p", "int8"])
    yield f"GPT-2 int8: peak PSS {cost.peak_bytes / 1e6:.0f} MB", cost.peak_bytes < 250e6


def pytorch(work: Path) -> Figures:
    import torch
    from safetensors.torch import load_file

    source, outputs = download("timm/resnet18.a1_in1k"), set()
    torch.save(load_file(source), work / "zip.pt")
    torch.save(load_file(source), work / "legacy.pth", _use_new_zipfile_serialization=False)
    for path in (source, work / "zip.pt", work / "legacy.pth"):
        edgeq("quantize", path, "-o", work / "packed", "-p", "int8")
        outputs.add((work / "packed").read_bytes())
    yield f"ResNet-18 from safetensors, zip and legacy: {len(outputs)} distinct output", len(outputs) == 1


def beside_onnxruntime(work: Path, name: str, source: object, samples: dict[str, np.ndarray]) -> Figures:
    """Dynamic, which is what ONNX Runtime advises for transformers and LSTMs."""
    from onnxruntime.quantization import quantize_dynamic

    order = np.random.default_rng(0).permutation(len(next(iter(samples.values()))))
    for part, rows in zip(("data", "test"), np.array_split(order, 2), strict=True):
        np.savez(work / f"{part}.npz", **{key: values[rows] for key, values in samples.items()})
    (work / "source.onnx").write_bytes(Path(str(source)).read_bytes())
    source = work / "source.onnx"
    quantize_dynamic(source, work / "theirs.onnx")
    command = ("quantize", source, "-p", "dynamic", "--data", work / "data.npz", "-o")
    edgeq(*command, work / "default.onnx")
    edgeq(*command, work / "strict.onnx", "--strict", "--min-quality", "0")
    others = [work / f"{each}.onnx" for each in ("theirs", "default", "strict")]
    _, theirs, *ours = cards = edgeq("compare", source, *others, "--data", work / "test.npz")["cards"]
    figures = (
        f"{Path(c['name']).stem} {c['quality']:.4f}, {c['bytes']:,} B, {c['latency_ms']:.3g} ms"
        for c in cards
    )
    holds = all(card["quality"] >= theirs["quality"] and card["bytes"] <= theirs["bytes"] for card in ours)
    yield f"{name}: {'; '.join(figures)}", holds


def in_batches(work: Path) -> Figures:
    """As a program runs it: the default precision against the peer's best one-liner, on one thread."""
    from onnxruntime.quantization import quantize_dynamic

    from edgeq.runtime.onnx import OnnxSession
    from edgeq.runtime.timing import time_calls

    source, test = work / "source.onnx", np.load(work / "test.npz")
    quantize_dynamic(source, work / "peer.onnx", per_channel=True)
    edgeq("quantize", source, "--data", work / "data.npz", "-o", work / "auto.onnx")
    sessions = [OnnxSession(path) for path in (source, work / "peer.onnx", work / "auto.onnx")]
    starts = range(0, len(test["input_ids"]), BATCH)
    batches = [[test[port.name][n : n + BATCH] for port in sessions[0].inputs] for n in starts]

    def vectors(session: OnnxSession) -> np.ndarray:
        each_token = np.concatenate([session.run(batch)[0] for batch in batches])
        sums = (each_token * test["attention_mask"][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    wanted, *others = map(vectors, sessions)
    theirs, ours = (float((wanted * each).sum(1).mean()) for each in others)
    timings = time_calls([partial(session.run, batches[0]) for session in sessions], 2.0)
    in_float, peer, own = (timing.cpu_ms for timing in timings)
    times = f"{own / peer:.2f} of the peer's time and {own / in_float:.2f} of float's"
    yield (
        f"MiniLM in batches of {BATCH}: a cosine of {ours:.4f} against {theirs:.4f}, in {times}",
        ours > theirs,
    )


def onnx(work: Path) -> Figures:
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    yield from beside_onnxruntime(work, "MiniLM", source, tokens(SENTENCES))
    yield from in_batches(work)


def denoiser(work: Path) -> Figures:
    """On the spectra of made-up tones in noise, with the states that the model itself reaches."""
    from onnxruntime import InferenceSession

    source, rng = ZOO / "shapes/denoiser-lstm.onnx", np.random.default_rng(0)
    session, state, rows = InferenceSession(source), np.zeros((1, 2, 128, 2), np.float32), []
    for frame in range(400):
        phase = np.arange(512) * 2 * np.pi * (150 + 60 * np.sin(frame / 20)) / 16000
        sound = sum(np.sin(n * phase) / n for n in range(1, 12)) * 0.1 * (frame % 50 < 35)
        spectrum = np.abs(np.fft.rfft(sound + rng.normal(0, 0.02, 512))).astype(np.float32)[None, None]
        rows.append({"input_2": spectrum, "input_3": state})
        state = session.run(None, rows[-1])[1]
    yield from beside_onnxruntime(
        work, "denoiser", source, {k: np.stack([r[k] for r in rows]) for k in rows[0]}
    )


def savedmodel(work: Path) -> Figures:
    sys.path.insert(0, str(ZOO.parent / "tools"))
    import referee

    task = referee.TASKS["dscnn"]
    for part in ("calibration", "evaluation"):
        x, y = referee.split(task, part)
        np.savez(work / f"{part}.npz", x=x, y=y)
    samples = ("--data", work / "calibration.npz", "--eval", work / "evaluation.npz")
    card = edgeq("quantize", ZOO / "shapes/dscnn-savedmodel", "-o", work / "out", "-p", "int8", *samples)
    yield (
        f"DS-CNN int8: {card['quality']} on {card['samples']} {card['quality_basis']}",
        card["quality"] >= 0.99,
    )


def main() -> int:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    del sys.path[0]  # transformers would take kernels.py here for a package of its own
    checks = {check.__name__: check for check in (embeddings, memory, pytorch, onnx, denoiser, savedmodel)}
    missed = False
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as work:
            for figure, holds in checks[name](Path(work)):
                print("ok    " if holds else "MISSED", figure, flush=True)
                missed |= not holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
