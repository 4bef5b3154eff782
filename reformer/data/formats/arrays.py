"""Named arrays, from any container, as a source: stored windows with their labels, or one recording."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from reformer.data.convert import as_array, as_rate, as_windows, check_layout
from reformer.data.fields import PER_WINDOW, as_per_window
from reformer.data.labels import as_labels
from reformer.data.source import Read, Source, Spans

# Our name for an array -> the names that it goes by, in lower case.
ALIASES = {
    "iq": ("iq", "x", "data", "signals", "samples"),
    "labels": ("labels", "label", "y"),
    "classes": ("classes", "class_names"),
    "snr_db": ("snr_db", "snr", "snrs", "z"),
    "sample_rate": ("sample_rate", "fs"),
    "recording": ("recording",),
    "start": ("start",),
    "center_frequency": ("center_frequency",),
    "synthetic": ("synthetic",),
}


def find_names(arrays: Mapping[str, Any]) -> dict[str, str]:
    """Our name -> the container's, for each array that it has. A lone unknown array is the I/Q.

    Unknown single values, such as a centre frequency, are ignored. An unknown array might be the labels.
    """
    present = {key.lower(): key for key in arrays}
    names = {name: present[key] for name, keys in ALIASES.items() for key in reversed(keys) if key in present}
    others = [key for key in arrays if key not in names.values() and math.prod(np.shape(arrays[key])) > 1]
    if "iq" not in names:
        if len(others) != 1:
            raise ValueError(f"it has no array named iq or X, only {sorted(arrays)}")
        names["iq"] = others.pop()
    if "labels" not in names and (others or "classes" in names):
        raise ValueError(f"it has no array named labels or Y among {sorted(arrays)}")
    return names


def from_arrays(
    shape: tuple[int, ...],
    dtype: np.dtype,
    open_rows: Callable[[], AbstractContextManager[Any]],
    *,
    labels: Any = None,
    classes: Any = None,
    sample_rate: Any = None,
    **fields: Any,
) -> Source:
    """`open_rows` gives the I/Q array, which is only ever sliced along its first axis."""
    rate = as_rate(None if sample_rate is None else as_array(sample_rate).item())
    continuous = bool(shape and shape[0]) and shape[1:] in (((), (1,)) if dtype.kind == "c" else ((2,),))
    if not continuous:
        check_layout(shape, dtype)
    window = 1 if continuous else math.prod(shape[1:]) // (1 if dtype.kind == "c" else 2)

    @contextmanager
    def opened() -> Iterator[Read]:
        def read(first: int, stop: int) -> np.ndarray:
            row = first // window
            block = rows[row : -(-stop // window)]
            if continuous:
                block = block.reshape(1, -1) if dtype.kind == "c" else block.T[None]
            return as_windows(block).reshape(-1)[first - row * window : stop - row * window]

        with open_rows() as rows:
            yield read

    length = shape[0] * window
    if continuous and labels is None:
        return Source(length, opened, rate)
    count = 1 if continuous else shape[0]
    indices, names = np.zeros(count, np.int64), None
    if labels is not None:
        indices, names = as_labels(np.atleast_1d(as_array(labels)), classes)
        if len(indices) != count:
            raise ValueError(f"it has {len(indices)} labels for {count} windows")
    edges = np.arange(count + 1) * (length // count)
    known = {name: as_per_window(name, fields.get(name), count) for name in PER_WINDOW}
    spans = Spans(
        edges[:-1], edges[1:], indices, names, None, {k: v for k, v in known.items() if v is not None}
    )
    if continuous:
        return Source(length, opened, rate, spans)
    return Source(length, opened, rate, spans, window=window, independent=labels is not None)


def from_memory(iq: Any, **fields: Any) -> Source:
    iq = as_array(iq)
    if iq.ndim == 2 and len(iq) == 2 and iq.dtype.kind != "c":  # a row of I and a row of Q
        iq = iq.T
    return from_arrays(iq.shape, iq.dtype, lambda: nullcontext(iq), **fields)
