"""Codes of 2 to 16 bits as a bit stream, lowest bit first, which is TFLite's order for int4."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

CHUNK_CODES = 1 << 18  # a multiple of 8, so that chunks end on a byte


def code_dtype(bits: int, signed: bool) -> np.dtype[Any]:
    return np.dtype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2}")


def packed_bytes(count: int, bits: int) -> int:
    return (count * bits + 7) // 8


def pack(codes: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """At 8 and 16 bits the result may share the codes' memory."""
    flat = codes.reshape(-1)
    if bits == 8 * flat.itemsize:
        return np.ascontiguousarray(flat).view(np.uint8)
    packed = np.zeros(packed_bytes(flat.size, bits), np.uint8)
    if 8 % bits == 0:
        per_byte = 8 // bits
        for place in range(per_byte):
            part = flat[place::per_byte].astype(np.uint8) & np.uint8((1 << bits) - 1)
            packed[: part.size] |= part << np.uint8(place * bits)
        return packed
    for start in range(0, flat.size, CHUNK_CODES):
        words = flat[start : start + CHUNK_CODES].astype("<u2").view(np.uint8).reshape(-1, 2)
        part = np.packbits(np.unpackbits(words, axis=1, count=bits, bitorder="little"), bitorder="little")
        packed[start * bits // 8 :][: part.size] = part
    return packed


def unpack(packed: NDArray[np.uint8], bits: int, count: int, signed: bool) -> NDArray[Any]:
    if packed.size != packed_bytes(count, bits):
        raise ValueError(
            f"{count} codes of {bits} bits take {packed_bytes(count, bits)} bytes, not {packed.size}"
        )
    codes = np.empty(count, code_dtype(bits, signed=False))
    if 8 % bits == 0:
        for place in range(8 // bits):
            part = codes[place :: 8 // bits]
            part[:] = packed[: part.size] >> np.uint8(place * bits)
    else:
        for start in range(0, count, CHUNK_CODES):
            size = min(CHUNK_CODES, count - start)
            stream = np.unpackbits(packed[start * bits // 8 :], count=size * bits, bitorder="little")
            words = np.packbits(stream.reshape(size, bits), axis=1, bitorder="little")
            codes[start : start + size] = words.view(f"<u{codes.itemsize}")[:, 0]
    # Up and down again clears the neighbours' bits, and extends the sign of a signed code.
    spare_bits = codes.itemsize * 8 - bits
    codes <<= spare_bits
    result = codes.view(code_dtype(bits, signed))
    result >>= spare_bits
    return result
