"""Quantization on plain arrays."""
