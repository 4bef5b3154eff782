"""HDF5 arrays, read by their names and written as RadioML 2018's. TorchSig's files are passed on."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reformer.data.formats.array_names import FIELDS, plain
from reformer.data.formats.arrays import from_arrays
from reformer.data.formats.layout import Array
from reformer.data.formats.stream import Stream, drain
from reformer.data.formats.torchsig_sets import is_torchsig, read_torchsig
from reformer.data.options import Options
from reformer.data.source import Source

_ATTRIBUTES = ("classes", "sample_rate", "sample_interval", "center_frequency", "synthetic")


def read_hdf5(path: Path, options: Options) -> Iterator[Source]:
    if is_torchsig(path):
        yield from read_torchsig(path)
        return
    arrays: dict[str, Array] = {}

    @contextmanager
    def open_dataset(name: str) -> Iterator[h5py.Dataset]:
        with h5py.File(path) as file:
            yield file[name]

    def collect(name: str, item: h5py.HLObject) -> None:
        for key in item.attrs:
            if FIELDS.get(plain(key)) in _ATTRIBUTES:
                arrays[f"{name}/{key}".lstrip("/")] = Array.of(item.attrs[key])
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            arrays[name] = Array(item.shape, item.dtype, partial(open_dataset, name))

    with h5py.File(path) as file:
        collect("", file)
        file.visititems(collect)
        for name in file.keys() - arrays.keys():  # links, which are not visited
            if (item := file.get(name)) is not None:
                collect(name, item)
    yield from_arrays(arrays, options, file_name=path.name)


class _Output(io.FileIO):
    """Keeps an error, such as a full disk, until `check`. HDF5 cannot close a file that has met one."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error


def write_hdf5(stream: Stream, path: Path) -> None:
    with _Output(path, "w+") as raw:
        _write(stream, raw)
        raw.check()


def _write(stream: Stream, raw: _Output) -> None:
    with h5py.File(raw, "w") as file:
        x, row = file.create_dataset("X", (stream.count, stream.window, 2), np.float32), 0

        def write(iq: np.ndarray) -> None:
            nonlocal row
            x[row : row + len(iq)] = iq.view(np.float32).reshape(len(iq), -1, 2)
            row += len(iq)
            raw.check()

        drain(stream, write)
        fields = stream.fields()
        labels, columns = fields.pop("labels"), np.arange(len(stream.classes))
        y, step = file.create_dataset("Y", (stream.count, len(columns)), np.int64), 2**20 // len(columns) + 1
        for row in range(0, stream.count, step):
            y[row : row + step] = (labels[row : row + step, None] == columns).astype(np.int64)
        file["Z"] = fields.pop("snr_db", np.full(stream.count, np.nan, np.float32))[:, None]
        for name, values in {**fields, "classes": np.array(stream.classes)}.items():
            file[name] = values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
        file.attrs["synthetic"] = bool(np.any(fields.get("synthetic")))
        if stream.sample_rate:
            file.attrs["sample_rate"] = stream.sample_rate
