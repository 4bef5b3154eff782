"""Named arrays, from any container, as a source: stored windows with their labels, or one recording."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from reformer.data.convert import as_rate
from reformer.data.fields import PER_WINDOW, as_per_window
from reformer.data.formats.array_names import find_fields, find_samples
from reformer.data.formats.layout import Array, arrange
from reformer.data.labels import UNLABELLED, as_labels
from reformer.data.options import Options
from reformer.data.source import Source, Spans

# The order of Y's columns in RadioML 2018.01A. The classes.txt that is shipped with it is wrong.
RADIOML_2018 = (
    *("OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK", "16APSK", "32APSK", "64APSK"),
    *("128APSK", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM", "AM-SSB-WC", "AM-SSB-SC", "AM-DSB-WC"),
    *("AM-DSB-SC", "FM", "GMSK", "OQPSK"),
)
_RADIOML_SNRS, _RADIOML_WINDOW = range(-20, 31, 2), 1024
_ROWS = 2**16  # of one-hot labels at a time


def from_objects(data: Any, options: Options) -> Source:
    """From an array or tensor, (iq, labels[, classes]) or a dictionary of arrays."""
    if isinstance(data, tuple | list):
        data = dict(zip(("iq", "labels", "classes"), data, strict=False))
    return from_arrays(dict(_flattened(data if isinstance(data, Mapping) else {"iq": data})), options)


def from_memory(iq: Any, **fields: Any) -> Source:
    return from_objects({"iq": iq, **fields}, Options())


def from_arrays(
    arrays: Mapping[str, Array], options: Options, *, matlab: bool = False, file_name: str | None = None
) -> Source:
    """matlab: windows may be in columns, and labels count from 1. file_name: where it may be RadioML 2018."""
    samples = find_samples(arrays, options)
    names = find_fields(arrays, samples, options)
    labels = arrays[names["labels"]] if "labels" in names else None
    values = {name: arrays[key].whole() for name, key in names.items() if name != "labels"}

    iq = arrays[samples[0]]
    if len(samples) == 2:
        iq = Array.of(np.stack([arrays[key].whole() for key in samples], axis=-1))
    source = arrange(iq, () if labels is None else labels.shape or (1,), options.layout, matlab)
    source.sample_rate = _sample_rate(values)
    count = len(source.spans.first)

    classes = values["classes"].ravel().tolist() if "classes" in values else None
    if labels is not None:
        if classes is None and file_name and _is_radioml(names, labels, values, source, file_name):
            classes = list(RADIOML_2018)
        _label(source, *_indices(labels, classes, source.length if count == 1 else count, matlab))
    elif not options.label_from:
        unknown = [key for key in arrays if key not in (*samples, *names.values())]
        if classes or any(count > 1 and count in arrays[key].shape for key in unknown):
            raise ValueError(
                f"it has no array named labels or Y among {sorted(arrays)}: "
                "pass --label-from (label_from=) with the name of one, or as folder"
            )

    count = len(source.spans.first)
    for name in PER_WINDOW.keys() & values.keys():
        if (labels is not None or values[name].size in (1, count)) and _says_something(name, values[name]):
            source.spans.fields[name] = np.asarray(as_per_window(name, values[name], count))
    return source


def _flattened(data: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", Array.of(value)


def _says_something(name: str, values: np.ndarray) -> bool:
    """An HDF5 file of ours has a Z of NaN if it knows no SNR, and says so if it is not synthetic."""
    if name == "synthetic":
        return bool(values.any())
    return values.dtype.kind != "f" or name == "start" or not np.isnan(values).all()


def _sample_rate(values: dict[str, np.ndarray]) -> float | None:
    for name in ("sample_rate", "sample_interval"):
        if name in values:
            if len(stated := np.unique(values[name])) != 1:
                raise ValueError(f"it must have one sample rate, not {len(stated)}")
            value = as_rate(stated.item())
            return value if name == "sample_rate" or not value else as_rate(f"{1 / value:.12g}")
    return None


def _is_radioml(
    names: dict[str, str], labels: Array, values: dict[str, np.ndarray], source: Source, file_name: str
) -> bool:
    """RadioML 2018 states no names, so it is known by its file's name or by all of its layout."""
    if names["labels"] != "Y" or len(labels.shape) != 2 or len(RADIOML_2018) not in labels.shape:
        return False
    if labels.size != len(RADIOML_2018) * len(source.spans.first):
        return False
    if re.search(r"^gold(_xyz|\.)|radioml|rml.?2018", file_name, re.IGNORECASE):
        return True
    snrs = np.unique(values["snr_db"]) if names.get("snr_db") == "Z" else ()
    return source.window == _RADIOML_WINDOW and len(snrs) > 1 and bool(np.isin(snrs, _RADIOML_SNRS).all())


def _indices(labels: Array, classes: Any, count: int, from_one: bool) -> tuple[np.ndarray, list[str]]:
    if len(labels.shape) == 2 and labels.shape[0] == count > _ROWS and labels.shape[1] > 1:
        with labels.open() as rows:
            blocks = [as_labels(rows[i : min(i + _ROWS, count)], classes) for i in range(0, count, _ROWS)]
        return np.concatenate([indices for indices, _ in blocks]), blocks[0][1]
    values = np.atleast_1d(labels.whole())
    if from_one and classes and values.dtype.kind in "fiu" and values.size == max(values.shape):
        known = values[values > UNLABELLED]
        if len(known) and known.min() >= 1:
            if known.max() < len(classes):
                raise ValueError("its labels could count from 0 or from 1: save them as class names")
            values = values.ravel() - (values.ravel() > UNLABELLED)
    return as_labels(values, classes, count)


def _label(source: Source, indices: np.ndarray, classes: list[str]) -> None:
    """There may be a label for each window, one for all, or one for each sample of a recording."""
    count = len(source.spans.first)
    if source.window is None and len(indices) == source.length:
        edges = np.concatenate([[0], np.flatnonzero(np.diff(indices)) + 1, [source.length]])
        source.spans, indices = Spans(edges[:-1], edges[1:], indices[edges[:-1]], None), indices[edges[:-1]]
    elif len(indices) not in (1, count):
        raise ValueError(f"it has {len(indices)} labels for {count} windows")
    source.label(indices, classes)
    source.unannotated = False
