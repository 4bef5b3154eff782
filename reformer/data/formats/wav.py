"""WAV with I on the left and Q on the right, or mono. KiwiSDR's has many data chunks."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile

from reformer.data.formats.byte_streams import OpenFile, Piece, joined, open_plain
from reformer.data.options import Options
from reformer.data.source import Read, Source, recording

CONTAINERS = (b"RIFF", b"RIFX", b"RF64", b"riff")  # the last is Wave64's
_PADDING = 1024  # bytes that may follow the last chunk
_WRAP = 2**32  # of a chunk's length field


def read_wav(path: Path, options: Options) -> Iterator[Source]:
    open_file: OpenFile = partial(open_plain, path)
    with open_file() as file:
        if (container := file.read(4)) not in CONTAINERS:  # libsndfile would try it as MP3, which is lossy
            raise ValueError("it is not a readable WAV file: it has no WAV header")
        chunks = _data_chunks(file, path.stat().st_size) if container in (b"RIFF", b"RF64") else []
    with _sound(joined(open_file, [(0, sum(chunks[0]))]) if chunks else open_file) as sound:
        length, channels, rate, subtype = sound.frames, sound.channels, sound.samplerate, sound.subtype
    if channels > 2:
        raise ValueError(f"it holds {channels}-channel audio, and I/Q needs two channels")

    # libsndfile reads one data chunk, as far as its length says. So it is given the bare samples instead.
    coding: dict[str, Any] = {}
    if (container == b"RIFF" or (chunks and not length)) and subtype.startswith(("PCM", "FLOAT", "DOUBLE")):
        open_file = joined(open_file, chunks)
        coding = {"format": "RAW", "endian": "LITTLE", "subtype": subtype}
        coding |= {"samplerate": rate, "channels": channels}
        with _sound(open_file, **coding) as sound:
            length = sound.frames

    @contextmanager
    def opened() -> Iterator[Read]:
        def read(first: int, stop: int) -> np.ndarray:
            sound.seek(first)
            values = sound.read(stop - first, "float32")
            return values.astype(np.complex64) if channels == 1 else values.view(np.complex64)[:, 0]

        with _sound(open_file, **coding) as sound:
            yield read

    yield recording(length, opened, float(rate), real=channels == 1)


@contextmanager
def _sound(open_file: OpenFile, **coding: Any) -> Iterator[soundfile.SoundFile]:
    try:
        with open_file() as file, soundfile.SoundFile(file, **coding) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it is not a readable WAV file: {error.error_string}") from error


def _data_chunks(file: IO[bytes], end: int) -> list[Piece]:
    chunks, offset, in_pieces = [], 12, False
    while offset + 8 <= end:
        file.seek(offset)
        name, size = struct.unpack("<4sI", file.read(8))
        left = end - offset - 8
        if not all(32 <= byte < 127 for byte in name) or (size > left and name != b"data"):
            break
        in_pieces |= name == b"kiwi"
        if name == b"data":
            size += max(left - size, 0) // _WRAP * _WRAP
            chunks.append((offset + 8, min(size, left)))
        offset += 8 + size + size % 2
    if not chunks:
        raise ValueError("it is not a readable WAV file: it has no data chunk")

    file.seek(min(offset, end))
    if end - offset <= _PADDING or file.read(3) == b"ID3":  # a tag that an audio player has added
        return chunks
    if in_pieces or len(chunks) > 1:
        raise ValueError(f"its header accounts for only {offset} of its {end} bytes")
    return [(chunks[0][0], end - chunks[0][0])]  # its recorder stopped before it wrote the length
