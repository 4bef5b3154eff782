"""TorchSig 2 data sets, on disk or as objects. Its default layouts on disk are read without importing it."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reformer.data.annotations import NO_BAND, Annotation, to_spans
from reformer.data.convert import as_array, as_rate
from reformer.data.formats.arrays import from_memory
from reformer.data.labels import as_names
from reformer.data.source import LONGEST_WINDOW, Read, Source
from reformer.data.torchsig_extra import import_torchsig

_LIBRARY_READERS = {"torchsig-homogeneous": "HomogeneousHDF5Reader", "torchsig-packed": "PackedHDF5Reader"}
_KEYS = (
    *("class_name", "class_index", "snr_db", "sample_rate"),
    *("start_in_samples", "duration_in_samples", "center_freq", "bandwidth"),
)

Metadata = dict[str, Any]


def is_torchsig(path: Path) -> bool:
    # HDF5 refuses to open a file twice with different locking, and TorchSig alone turns that off.
    with path.open("rb") as raw, h5py.File(raw) as file:
        named = str(file.attrs.get("format")) in _LIBRARY_READERS
        return named or "0/data" in file or {"index", "metadata"} <= set(file)


def read_torchsig(path: Path) -> Iterator[Source]:
    with h5py.File(path, locking=False) as file:
        yield from _records(path, file)


def _records(path: Path, file: h5py.File) -> Iterator[Source]:
    if reader_name := _LIBRARY_READERS.get(file.attrs.get("format")):
        reader = getattr(import_torchsig("utils.file_handlers", "this data set"), reader_name)(path.parent)
        reader.datapath = path
        for i in range(len(reader)):
            yield _from_signal(i, reader.read(i), partial(lambda i: reader.read(i).data, i))
    elif "index" in file:  # 2.1 and later
        parents: dict[str, Metadata] = {}
        for i in range(len(file["index"])):
            key = _value(file["index"][str(i)])
            children = file.get(f"component_signals/{key}")
            keys = [key] if children is None else as_names(children[()])
            signals = [_inherited(file["metadata"], each, parents) for each in keys]
            yield _from_dataset(i, path, file["data"][key], signals)
    else:  # 2.0
        for i in sorted(int(key) for key in file if key.isdigit()):
            groups = file[f"{i}/metadata"].values()
            yield _from_dataset(i, path, file[f"{i}/data"], [_fields(group) for group in groups])


def read_objects(items: Any, per_class: int | None) -> Iterator[Source]:
    """From a TorchSig data set, or any collection of its `Signal`s or of (I/Q, label) pairs."""
    if hasattr(items, "target_labels") and (target_labels := items.target_labels) is not None:
        items.target_labels = None  # so that it returns whole signals
        try:
            yield from read_objects(items, per_class)
        finally:
            items.target_labels = target_labels
        return
    if hasattr(items, "signal_generators"):
        if per_class is None:
            raise ValueError("this TorchSig data set is endless: pass per_class to say how much to draw")
        items = itertools.islice(items, per_class * len(items.signal_generators))
    elif hasattr(items, "__getitem__") and hasattr(items, "__len__"):
        items = map(items.__getitem__, range(len(items)))
    for i, item in enumerate(items):
        if hasattr(item, "component_signals"):
            yield _from_signal(i, item, partial(np.asarray, item.data))
        elif isinstance(item, tuple | list) and len(item) == 2:
            source = from_memory(as_array(item[0])[None], labels=[as_array(item[1]).item()])
            source.part = f"#{i}"
            yield source
        else:
            raise TypeError(
                f"item {i} is a {type(item).__name__}, not a TorchSig Signal or an (iq, label) pair"
            )


def _value(dataset: h5py.Dataset) -> Any:
    value = dataset[()]
    return value.decode() if isinstance(value, bytes) else value


def _fields(group: h5py.Group) -> Metadata:
    return {key: _value(group[key]) for key in (*_KEYS, "parent_metadata_id") if key in group}


def _inherited(metadata: h5py.Group, key: str, parents: dict[str, Metadata]) -> Metadata:
    fields = _fields(metadata[key])
    if (parent := fields.get("parent_metadata_id")) is None or parent not in metadata:
        return fields
    if parent not in parents:
        parents[parent] = {}  # ends a cycle
        parents[parent] = _inherited(metadata, parent, parents)
    return parents[parent] | fields


def _from_dataset(index: int, path: Path, data: h5py.Dataset, signals: list[Metadata]) -> Source:
    name = data.name

    def load() -> np.ndarray:
        with h5py.File(path, locking=False) as file:
            return file[name][()]

    return _record(index, data, load, signals)


def _from_signal(index: int, signal: Any, load: Callable[[], np.ndarray]) -> Source:
    signals = [each.get_full_metadata() for each in signal.component_signals or [signal]]
    return _record(index, signal.data, load, signals)


def _record(index: int, data: Any, load: Callable[[], np.ndarray], signals: list[Metadata]) -> Source:
    planar = data.dtype.kind == "f" and data.ndim == 2 and data.shape[0] == 2  # after ComplexTo2D
    if not planar and (data.dtype.kind != "c" or data.ndim != 1):
        raise ValueError(f"record {index} is {data.dtype} {data.shape}, such as a spectrogram, and not I/Q")
    length = data.shape[-1]
    signals = [each for each in signals if "class_name" in each or "class_index" in each]
    rate = as_rate(signals[0].get("sample_rate")) if signals else None
    whole = len(signals) == 1 and length <= LONGEST_WINDOW
    annotations = []
    for each in signals:
        first = 0 if whole else int(each.get("start_in_samples", 0))
        stop = length if whole else first + int(each.get("duration_in_samples", length))
        band = NO_BAND
        if rate and "bandwidth" in each and "center_freq" in each:
            centre, half = each["center_freq"] / rate, each["bandwidth"] / rate / 2
            band = (centre - half, centre + half)
        label = str(each.get("class_name", each.get("class_index")))
        annotations.append(Annotation(max(first, 0), max(min(stop, length), first, 0), label, band))
    spans = to_spans(annotations)
    if len(signals) == 1 and "snr_db" in signals[0]:
        spans.fields["snr_db"] = np.full(len(spans.first), signals[0]["snr_db"], np.float32)

    @contextmanager
    def opened() -> Iterator[Read]:
        with from_memory(load()).open() as read:
            yield read

    return Source(
        length, opened, spans, rate, window=length if whole else None, independent=whole, part=f"#{index}"
    )
