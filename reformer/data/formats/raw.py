"""Interleaved I and Q with no header: raw captures, and the samples of a SigMF recording."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from reformer.data.convert import full_scale
from reformer.data.source import Opener, Read, Source, printable

SAMPLE_TYPES = {"cu8": "u1", "cs8": "i1", "cu16": "<u2", "cs16": "<i2", "cf32": "<f4", "cf64": "<f8"}

OpenFile = Callable[[], AbstractContextManager[IO[bytes]]]


def interleaved(
    open_file: OpenFile,
    dtype: np.dtype,
    offset: int = 0,
    channels: int = 1,
    channel: int = 0,
    gain: float = 1,
) -> Opener:
    """One channel of the samples that start `offset` bytes into a file, with `gain` undone."""
    size = 2 * dtype.itemsize * channels

    @contextmanager
    def opened() -> Iterator[Read]:
        def read(first: int, stop: int) -> np.ndarray:
            file.seek(offset + first * size)
            values = np.frombuffer(file.read((stop - first) * size), dtype)
            with np.errstate(all="ignore"):  # what is not finite is refused by name
                return (full_scale(values) / gain).view(np.complex64)[channel::channels]

        with open_file() as file:
            yield read

    return opened


def read_raw(path: Path, format: str) -> Iterator[Source]:
    dtype = np.dtype(SAMPLE_TYPES[format])
    length, spare = divmod(path.stat().st_size, 2 * dtype.itemsize)
    if spare:
        logging.getLogger(__name__).info(
            f"{printable(path)} ends in part of a {format} sample, which is left out"
        )
    yield Source(length, interleaved(lambda: path.open("rb"), dtype))
