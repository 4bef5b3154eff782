"""Read SigMF pairs and archives.

The sigmf package gives the data types. It reads only one recording of an archive and only the
first header of a non-conforming data set, so the samples are found here.
"""

import hashlib
import json
import math
import re
import tarfile
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

import numpy as np
from sigmf.sigmffile import dtype_info

from reformer.data.annotations import NO_BAND, Annotation, to_spans
from reformer.data.convert import as_rate
from reformer.data.fields import FAKE, MEASURED, PER_WINDOW, as_per_window
from reformer.data.formats.raw import OpenFile, interleaved
from reformer.data.labels import as_labels
from reformer.data.source import Source, Spans

MAX_CHANNELS = 64

Metadata = dict[str, Any]


def data_file(meta: Path) -> Path:
    """The file that a .sigmf-meta describes."""
    data = meta.with_name(_data_name(meta, _parse(meta.read_bytes())))
    capitals = meta.with_suffix(".SIGMF-DATA")
    return capitals if not data.exists() and capitals.exists() else data


def read_sigmf(path: Path) -> Iterator[Source]:
    if path.suffix.lower() == ".sigmf-data":
        raise ValueError("its .sigmf-meta is missing")
    if path.suffix.lower() != ".sigmf-meta":
        yield from _archive(path)
        return
    metadata, data = _parse(path.read_bytes()), data_file(path)
    if not data.is_file():
        raise ValueError(f"it is metadata only: its data file {data.name} is missing")
    yield from _recording(metadata, lambda: data.open("rb"), data.stat().st_size, "")


def _archive(path: Path) -> Iterator[Source]:
    zipped = path.suffix.lower() == ".zip"

    @contextmanager
    def open_member(member: Any) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) if zipped else tarfile.open(path) as archive:
            file = (
                archive.open(member) if isinstance(archive, zipfile.ZipFile) else archive.extractfile(member)
            )
            assert file is not None
            with file:
                yield file

    members: dict[PurePosixPath, tuple[Any, int]]
    try:
        with zipfile.ZipFile(path) if zipped else tarfile.open(path) as archive:
            if isinstance(archive, zipfile.ZipFile):
                members = {PurePosixPath(m.filename): (m, m.file_size) for m in archive.infolist()}
            else:
                members = {PurePosixPath(m.name): (m, m.size) for m in archive if m.isfile()}
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise ValueError("it is truncated, or not a SigMF archive") from error
    metas = sorted(name for name in members if name.suffix == ".sigmf-meta" and not name.name.startswith("."))
    if not metas:
        raise ValueError("the archive holds no .sigmf-meta")
    for meta in metas:
        with open_member(members[meta][0]) as file:
            metadata = _parse(file.read())
        if (data := meta.with_name(_data_name(meta, metadata))) not in members:
            raise ValueError(f"the archive lacks {data}")
        member, size = members[data]
        yield from _recording(metadata, partial(open_member, member), size, f"#{meta.with_suffix('')}")


def _parse(text: bytes) -> Metadata:
    try:
        metadata = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its metadata is not valid JSON: {error}") from error
    if not isinstance(metadata, dict) or not isinstance(metadata.get("global"), dict):
        raise ValueError('its metadata has no "global" object')
    for section in ("captures", "annotations"):
        items = metadata.setdefault(section, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ValueError(f'"{section}" must be a list of objects')
    return metadata


def _data_name(meta: PurePath, metadata: Metadata) -> str:
    name = _get(metadata["global"], "core:dataset", str, f"{meta.stem}.sigmf-data")
    if not name.strip(".") or "/" in name or "\0" in name:
        raise ValueError(f"core:dataset must name a file in the same folder, not {name!r}")
    return name


def _get(item: Metadata, key: str, kind: type, default: Any = ...) -> Any:
    """A field of the right type: a string, a list, a finite float, or an int that is a count."""
    value = item.get(key)
    if value is None:
        if default is ...:
            raise ValueError(f"{key} is missing")
        return default
    if kind not in (int, float):
        valid = isinstance(value, kind)
    else:
        valid = type(value) in (int, float) and abs(value) < 1e300
        valid = valid and (kind is float or (0 <= value < 2**62 and value % 1 == 0))
    if not valid:
        wanted = {int: "a whole number, 0 or more", float: "a number", str: "a string", list: "a list"}[kind]
        raise ValueError(f"{key} must be {wanted}, not {value!r:.60}")
    return kind(value)


def _recording(metadata: Metadata, open_file: OpenFile, size: int, part: str) -> Iterator[Source]:
    """A source for each capture and channel: samples are not continuous from one capture to the next."""
    info = metadata["global"]
    datatype = _get(info, "core:datatype", str)
    if not (match := re.fullmatch(r"([rc])([fiu]32|f64|[iu]16|[iu]8)(_[lb]e)?", datatype)):
        raise ValueError(f"core:datatype {datatype!r:.60} is not a SigMF data type")
    if match[1] == "r":
        raise ValueError(f"it holds real-only samples ({datatype}), not I/Q")
    dtype = dtype_info(datatype)["component_dtype"]
    channels = _get(info, "core:num_channels", int, 1)
    if not 1 <= channels <= MAX_CHANNELS:
        raise ValueError(f"core:num_channels must be from 1 to {MAX_CHANNELS}, not {channels}")
    rate = as_rate(_get(info, "core:sample_rate", float, None))
    offset = _get(info, "core:offset", int, 0)
    if not (gain := _get(info, "reformer:gain", float, 1.0)) > 0:
        raise ValueError(f"reformer:gain must be positive, not {gain}")

    captures = sorted(metadata["captures"], key=lambda capture: _get(capture, "core:sample_start", int, 0))
    if not captures or _get(captures[0], "core:sample_start", int, 0) > offset:
        captures.insert(0, {})
    headers = [_get(capture, "core:header_bytes", int, 0) for capture in captures]
    sample_bytes = 2 * dtype.itemsize * channels
    length, spare = divmod(size - sum(headers) - _get(info, "core:trailing_bytes", int, 0), sample_bytes)
    edges = [*(max(_get(capture, "core:sample_start", int, 0) - offset, 0) for capture in captures), length]
    if length < 1 or spare or edges[-2] > length:
        raise ValueError(f"its data is empty or truncated: {size} bytes do not fit its {datatype} captures")
    if checksum := _get(info, "core:sha512", str, None):
        with open_file() as file:
            if hashlib.file_digest(file, "sha512").hexdigest() != checksum.lower():  # type: ignore[call-overload]
                raise ValueError("its data does not match core:sha512: it is truncated, changed or another's")

    if window := _get(info, "reformer:window", int, None):
        spans = _own_spans(metadata, length, window)
        opener = interleaved(open_file, dtype, gain=gain)
        yield Source(length, opener, rate, spans, window=window, independent=True, part=part)
        return
    bands = [partial(_band, rate, _get(capture, "core:frequency", float, 0.0)) for capture in captures]
    by_capture = _annotations(metadata["annotations"], offset, edges, bands)
    labelled = any(each.label for annotations in by_capture for each in annotations)
    skipped = 0
    for first, stop, header, annotations in zip(edges, edges[1:], headers, by_capture, strict=False):
        skipped += header
        spans_here = to_spans(each for each in annotations if each.label) if labelled else None
        # An unlabelled annotation of a whole capture is a note on it, and marks nothing out.
        marked = [(each.first, each.stop) for each in annotations if each.stop - each.first < stop - first]
        for channel in range(channels if stop > first else 0):
            opener = interleaved(open_file, dtype, skipped + first * sample_bytes, channels, channel)
            yield Source(stop - first, opener, rate, spans_here, marked, part=part, origin=first)


def _annotations(
    items: list[Metadata],
    offset: int,
    edges: list[int],
    bands: Sequence[Callable[[Metadata], tuple[float, float]]],
) -> list[list[Annotation]]:
    """The annotations of each capture, counted from its start."""
    by_capture: list[list[Annotation]] = [[] for _ in bands]
    for item in items:
        label = (_get(item, "core:label", str, "") or _get(item, "core:description", str, "")).strip()
        first = _get(item, "core:sample_start", int) - offset
        capture = min(bisect_right(edges, max(first, 0)), len(bands)) - 1
        stop = first + _get(item, "core:sample_count", int, edges[capture + 1] - first)
        # With an offset the file is one piece of a recording, whose annotations may run into the others.
        if label and (stop < 0 or first > edges[-1] or (stop > edges[-1] and not offset)):
            raise ValueError(
                f"annotation {label!r} at sample {first + offset} is not within its {edges[-1]} samples: "
                "the data is truncated, or core:datatype or core:offset is wrong"
            )
        for i in range(capture, min(bisect_left(edges, stop), len(bands))):
            inside = max(first - edges[i], 0), min(stop, edges[i + 1]) - edges[i]
            by_capture[i].append(Annotation(*inside, label, bands[i](item) if label else NO_BAND))
    return by_capture


def _band(rate: float | None, centre: float, item: Metadata) -> tuple[float, float]:
    """An annotation's edges, which may be at RF or at baseband, in cycles a sample."""
    low, high = (_get(item, f"core:freq_{edge}_edge", float, math.nan) for edge in ("lower", "upper"))
    for zero in (centre, 0):
        if rate and low < high and abs((low + high) / 2 - zero) < rate / 2:
            return max((low - zero) / rate, -0.5), min((high - zero) / rate, 0.5)
    return NO_BAND


def _own_spans(metadata: Metadata, length: int, window: int) -> Spans:
    """A span for each window of a file that we wrote, where an annotation is a run of like windows."""
    items = metadata["annotations"]
    first, size = (
        np.array([_get(a, f"core:sample_{key}", int) for a in items]) for key in ("start", "count")
    )
    if not items or (first + size > length).any() or (first[1:] < (first + size)[:-1]).any():
        raise ValueError(f"its annotations are missing, overlap, or are not within its {length} samples")
    counts = size // window
    run = np.repeat(np.arange(len(items)), counts)
    into_run = (np.arange(len(run)) - (counts.cumsum() - counts)[run]) * window
    names = [_get(item, "core:label", str) for item in items]
    listed = _get(metadata["global"], "reformer:classes", list, [])
    labels, classes = as_labels(names, list(dict.fromkeys([*map(str, listed), *names])))
    fields = {}
    for name in PER_WINDOW:
        values = [item.get(f"reformer:{name}", math.nan if name in MEASURED else None) for item in items]
        if None not in values and any(f"reformer:{name}" in item for item in items):
            fields[name] = np.asarray(as_per_window(name, values, len(items)))[run]
    if "synthetic" not in fields and metadata["global"].get("reformer:synthetic"):
        fields["synthetic"] = np.full(len(run), FAKE, np.int8)
    if "start" in fields:
        fields["start"] = np.asarray(as_per_window("start", fields["start"] + into_run, len(run)))
    return Spans(first[run] + into_run, first[run] + into_run + window, labels[run], classes, None, fields)
