"""The inline headers of GNU Radio's File Meta Sink, one before each segment of a raw file.

A header is a serialised PMT dictionary. Each entry is a marker, its key's length, the key and a tagged value.
"""

import struct
from dataclasses import dataclass
from typing import IO

from reformer.data.convert import as_rate
from reformer.data.formats.byte_streams import Piece

_ENTRY = b"\x09\x07\x02"  # a dictionary's entry: a pair whose first half is a symbol
_FIXED_BYTES = 149  # of a header, before the entries that stream tags add
_MOST_BYTES = 2**20  # of a header
_NUMBERS = {b"\x03": ">i", b"\x04": ">d", b"\x0b": ">Q"}  # by tag
_BOOLEANS = {b"\x00": True, b"\x01": False}
_TYPES = {0: "s8", 1: "s16", 5: "f32", 6: "f64"}  # by gr_file_types


@dataclass
class Run:
    """Segments in a row with the same tuning, whose samples follow on from each other."""

    format: str
    sample_rate: float | None
    center_frequency: float | None
    pieces: list[Piece]


def runs(file: IO[bytes], size: int) -> list[Run]:
    """The samples between the headers; none if the file does not start with a header."""
    found: list[Run] = []
    offset = 0
    while offset + _FIXED_BYTES <= size:
        file.seek(offset)
        header = file.read(_FIXED_BYTES)
        if not found and _value(header, "strt") is None:
            break
        start, count, kind, rate = (_value(header, key) for key in ("strt", "bytes", "type", "rx_rate"))
        if not (isinstance(start, int) and isinstance(count, int) and count >= 0 and kind in _TYPES):
            raise ValueError(f"its GNU Radio header at byte {offset} is damaged, or of an unknown type")
        if not _FIXED_BYTES <= start <= _MOST_BYTES:
            raise ValueError(f"its GNU Radio header at byte {offset} claims {start} bytes")
        header += file.read(start - _FIXED_BYTES)
        format = ("c" if _value(header, "cplx") else "r") + _TYPES[kind]
        rate = None if rate == 1 else as_rate(rate)  # 1 is the block's default, and states nothing
        tuning = (format, rate, _value(header, "rx_freq"))

        offset += start
        file.seek(offset)
        left = max(size - offset, 0)
        unfinished = count == 0 and file.read(len(_ENTRY)) != _ENTRY  # the count is written on closing
        count = left if unfinished else min(count, left)
        if not found or tuning != (found[-1].format, found[-1].sample_rate, found[-1].center_frequency):
            found.append(Run(*tuning, []))
        found[-1].pieces.append((offset, count))
        offset += count
    return found


def _value(header: bytes, key: str) -> float | None:
    value = header.partition(_ENTRY + struct.pack(">H", len(key)) + key.encode())[2]
    if code := _NUMBERS.get(value[:1]):
        return struct.unpack_from(code, value, 1)[0] if len(value) > struct.calcsize(code) else None
    return _BOOLEANS.get(value[:1])
