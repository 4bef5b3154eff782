"""Interleaved I and Q with no header: raw captures, and the samples of a SigMF recording."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from reformer.data.convert import full_scale
from reformer.data.formats import gnuradio_meta
from reformer.data.formats.byte_streams import OpenFile, joined, open_plain
from reformer.data.formats.sample_types import RAW_TYPES, SAMPLE_TYPES, other_container, other_type, probe
from reformer.data.source import Opener, Read, Source, printable, recording


def sample_bytes(dtype: np.dtype, real: bool) -> int:
    return dtype.itemsize * (1 if real else 2)


def interleaved(
    open_file: OpenFile,
    dtype: np.dtype,
    offset: int = 0,
    channels: int = 1,
    channel: int = 0,
    gain: float = 1,
    real: bool = False,
) -> Opener:
    """One channel of the samples that start `offset` bytes into a file, with `gain` undone."""
    size = sample_bytes(dtype, real) * channels

    @contextmanager
    def opened() -> Iterator[Read]:
        def read(first: int, stop: int) -> np.ndarray:
            file.seek(offset + first * size)
            values = np.frombuffer(file.read((stop - first) * size), dtype)
            with np.errstate(all="ignore"):  # what is not finite is refused by name
                values = full_scale(values) / gain
                return (values.astype(np.complex64) if real else values.view(np.complex64))[channel::channels]

        with open_file() as file:
            yield read

    return opened


def read_raw(path: Path, format: str, check: bool) -> Iterator[Source]:
    open_file = partial(open_plain, path)
    with open_file() as file:
        size = file.seek(0, io.SEEK_END)
        runs = gnuradio_meta.runs(file, size)
        data = probe(file, size)
    for number, run in enumerate(runs):
        source = _source(joined(open_file, run.pieces), sum(size for _, size in run.pieces), run.format)
        source.sample_rate, source.part = run.sample_rate, f"#{number}" if number else ""
        source.state("center_frequency", run.center_frequency)
        yield source
    if runs:
        return

    if container := other_container(data):
        raise ValueError(f"it is {container}, and not bare {format} samples: give it the suffix of one")
    if check and format in SAMPLE_TYPES and (likely := other_type(data, format)):
        raise ValueError(
            f"its bytes look like {likely}, not {format}: name it .{likely} or pass --format {likely}. "
            f"If it is {format}, say so in both its suffix and --format"
        )
    if size % sample_bytes(np.dtype(RAW_TYPES[format]), format not in SAMPLE_TYPES):
        note = f"{printable(path)} ends in part of a {format} sample, which is left out"
        logging.getLogger(__name__).info(note)
    yield _source(open_file, size, format)


def _source(open_file: OpenFile, size: int, format: str) -> Source:
    dtype, real = np.dtype(RAW_TYPES[format]), format not in SAMPLE_TYPES
    return recording(size // sample_bytes(dtype, real), interleaved(open_file, dtype, real=real), real=real)
