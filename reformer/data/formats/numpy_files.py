"""NumPy's .npy and .npz, read a few rows at a time and never unpickled, and .npz written as a stream."""

import io
import math
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from reformer.data.formats.arrays import from_arrays
from reformer.data.formats.byte_streams import OpenFile
from reformer.data.formats.layout import Array
from reformer.data.formats.stream import Stream, drain
from reformer.data.options import Options
from reformer.data.source import Source


class _Rows:
    """An open .npy file or .npz member that can be sliced by rows; a memory map cannot reach into a zip."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        head = io.BytesIO(file.read(4096))  # so that a damaged header cannot claim gigabytes
        wide = npy.read_magic(head) > (1, 0)
        header = npy.read_array_header_2_0(head) if wide else npy.read_array_header_1_0(head)
        self.shape, self.by_column, self.dtype = header
        self.file, self.offset = file, head.tell()
        if self.dtype.hasobject:
            raise ValueError(
                "it holds pickled Python objects: save plain arrays, and names with .astype(str)"
            )
        if min(self.shape, default=0) < 0 or size < self.offset + self.dtype.itemsize * math.prod(self.shape):
            raise ValueError(f"it is truncated: {size} bytes cannot hold an array of shape {self.shape}")
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])

    def whole(self) -> np.ndarray:
        self.file.seek(0)
        return npy.read_array(self.file)

    def __getitem__(self, rows: slice | tuple[()]) -> np.ndarray:
        if not isinstance(rows, slice):
            return self.whole()
        self.file.seek(self.offset + rows.start * self.row_bytes)
        data = self.file.read((rows.stop - rows.start) * self.row_bytes)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])


def _array(open_file: OpenFile, size: int) -> Array:
    @contextmanager
    def open_rows() -> Iterator[Any]:
        with open_file() as file:
            rows = _Rows(file, size)
            yield rows.whole() if rows.by_column else rows

    with open_file() as file:
        rows = _Rows(file, size)
    return Array(rows.shape, rows.dtype, open_rows)


def npy_array(path: Path) -> Array:
    return _array(lambda: path.open("rb"), path.stat().st_size)


def read_npy(path: Path, options: Options) -> Iterator[Source]:
    yield from_arrays({"iq": npy_array(path)}, replace(options, array=None))


def read_npz(path: Path, options: Options) -> Iterator[Source]:
    @contextmanager
    def open_member(info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(info) as file:
            yield file

    if not zipfile.is_zipfile(path):
        raise ValueError("it is truncated, or not an .npz file")
    with zipfile.ZipFile(path) as archive:
        infos = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    yield from_arrays(
        {key: _array(partial(open_member, i), i.file_size) for key, i in infos.items()}, options
    )


def write_npz(stream: Stream, path: Path) -> None:
    def rest() -> Iterable[tuple[str, Any]]:
        for name, values in stream.fields().items():
            yield name, values[0] if name == "synthetic" and not np.ptp(values) else values
        yield "classes", stream.classes
        if stream.sample_rate:
            yield "sample_rate", stream.sample_rate

    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("iq.npy", "w", force_zip64=True) as file:
            header = {"descr": "<c8", "fortran_order": False, "shape": (stream.count, stream.window)}
            npy.write_array_header_1_0(file, header)
            drain(stream, lambda iq: file.write(iq.astype("<c8", copy=False).reshape(-1).view(np.uint8).data))
        for name, values in rest():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, np.asarray(values), allow_pickle=False)
