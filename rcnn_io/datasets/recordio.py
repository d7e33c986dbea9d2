"""MXNet's RecordIO framing, without MXNet, whose reader has one position and no checks."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

_MAGIC_NUMBER = 0xCED7230A
MAGIC = struct.pack("<I", _MAGIC_NUMBER)
LARGEST = 2**29 - 1
IMAGE_HEADER = struct.Struct("<IfQQ")  # MXNet's IRHeader: count of labels, label, id, id2
_FRAME = struct.Struct("<4sI")  # the magic, then 3 bits of kind over 29 of length
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


def write(file: BinaryIO, payload: bytes) -> None:
    """The payload is cut wherever it holds the magic on a 4-byte boundary."""
    words = np.frombuffer(payload, "<u4", len(payload) // 4)
    cuts = (4 * np.flatnonzero(words == _MAGIC_NUMBER)).tolist()
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    for kind, start, end in zip(kinds, [0, *(cut + 4 for cut in cuts)], [*cuts, len(payload)]):
        file.write(_FRAME.pack(MAGIC, kind << 29 | end - start))
        file.write(payload[start:end])
    file.write(bytes(-len(payload) % 4))


def read(data: bytes, at: int = 0) -> tuple[bytes, int]:
    """The payload of the record at `at`, and where the next starts. ValueError if damaged."""
    pieces = []
    while at + _FRAME.size <= len(data):
        magic, word = _FRAME.unpack_from(data, at)
        start, at = at + _FRAME.size, at + _FRAME.size + (word & LARGEST)
        if magic != MAGIC or at > len(data):
            break
        pieces.append(data[start:at])
        if word >> 29 in (_WHOLE, _LAST):
            return MAGIC.join(pieces), at + -at % 4
    raise ValueError("a record is cut short or overwritten")


def offsets(file: BinaryIO) -> Iterator[int]:
    """Where each record starts. ValueError if the file is damaged."""
    while frame := file.read(_FRAME.size):
        if len(frame) < _FRAME.size or not frame.startswith(MAGIC):
            raise ValueError("a record is cut short or overwritten")
        _, word = _FRAME.unpack(frame)
        if word >> 29 in (_WHOLE, _FIRST):
            yield file.tell() - _FRAME.size
        length = word & LARGEST
        file.seek(length + -length % 4, 1)
