"""HDF5 in RadioML 2018's layout: X (N, L, 2), one-hot Y and SNR Z. TorchSig's files are passed on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reformer.data.formats.arrays import find_names, from_arrays
from reformer.data.formats.stream import Stream
from reformer.data.formats.torchsig_sets import is_torchsig, read_torchsig
from reformer.data.labels import as_labels
from reformer.data.source import Source

# The order of Y's columns in RadioML 2018.01A. The classes.txt that is shipped with it is wrong.
RADIOML_2018 = (
    *(
        "OOK",
        "4ASK",
        "8ASK",
        "BPSK",
        "QPSK",
        "8PSK",
        "16PSK",
        "32PSK",
        "16APSK",
        "32APSK",
        "64APSK",
        "128APSK",
    ),
    *("16QAM", "32QAM", "64QAM", "128QAM", "256QAM", "AM-SSB-WC", "AM-SSB-SC", "AM-DSB-WC", "AM-DSB-SC"),
    *("FM", "GMSK", "OQPSK"),
)
_ROWS = 2**16  # of one-hot labels at a time


def read_hdf5(path: Path) -> Iterator[Source]:
    if is_torchsig(path):
        yield from read_torchsig(path)
        return
    with h5py.File(path) as file:
        names = find_names({key: item for key, item in file.items() if isinstance(item, h5py.Dataset)})
        iq, labels = file[names.pop("iq")], file[names.pop("labels")] if "labels" in names else None
        fields = {
            key: file.attrs[key] for key in ("classes", "sample_rate", "synthetic") if key in file.attrs
        }
        fields |= {name: file[key][()] for name, key in names.items()}
        if (
            labels is not None
            and labels.ndim == 2
            and (labels.shape[1] > 1 or len(fields.get("classes", ())) == 1)
        ):
            radioml = labels.name == "/Y" and labels.shape[1] == len(RADIOML_2018)
            classes = fields.setdefault("classes", RADIOML_2018 if radioml else range(labels.shape[1]))
            blocks = (labels[row : row + _ROWS] for row in range(0, max(len(labels), 1), _ROWS))
            fields["labels"] = np.concatenate([as_labels(block, classes)[0] for block in blocks])
        elif labels is not None:
            fields["labels"] = labels[()]
        if "snr_db" in fields and np.isnan(fields["snr_db"]).all():
            del fields["snr_db"]
        if not np.any(fields.get("synthetic")):
            fields.pop("synthetic", None)
        name, shape, dtype = iq.name, iq.shape, iq.dtype

    @contextmanager
    def open_rows() -> Iterator[Any]:
        with h5py.File(path) as file:
            yield file[name]

    yield from_arrays(shape, dtype, open_rows, **fields)


def write_hdf5(stream: Stream, path: Path) -> None:
    # Through a Python file, a full disk is a plain OSError; HDF5's own driver fails again on closing.
    with path.open("wb+") as raw, h5py.File(raw, "w") as file:
        x, row = file.create_dataset("X", (stream.count, stream.window, 2), np.float32), 0
        for iq in stream:
            x[row : row + len(iq)] = iq.view(np.float32).reshape(len(iq), -1, 2)
            row += len(iq)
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
