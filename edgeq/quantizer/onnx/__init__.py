"""Quantize ONNX graphs for ONNX Runtime, with edgeq's kernels."""

from edgeq.formats.extras import require_extra

require_extra("onnx", "onnx", "onnxruntime")
