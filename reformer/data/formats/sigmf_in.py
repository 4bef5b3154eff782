"""Read SigMF pairs and archives.

The sigmf package gives the data types. It reads only one recording of an archive and only the
first header of a non-conforming data set, so the samples are found here.
"""

import hashlib
import math
import re
import tarfile
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from sigmf.sigmffile import dtype_info

from reformer.data.annotations import NO_BAND, Annotation, to_spans
from reformer.data.convert import as_rate
from reformer.data.fields import FAKE, MEASURED, PER_WINDOW, as_per_window
from reformer.data.formats.byte_streams import OpenFile
from reformer.data.formats.raw import interleaved, sample_bytes
from reformer.data.formats.sample_types import SAMPLE_TYPES, other_type, probe
from reformer.data.formats.sigmf_metadata import Metadata, data_file, data_name, get, parse
from reformer.data.labels import as_labels
from reformer.data.options import Options
from reformer.data.source import Source, Spans, recording

MAX_CHANNELS = 64


def read_sigmf(path: Path, options: Options) -> Iterator[Source]:
    if path.suffix.lower() == ".sigmf-data":
        raise ValueError("its .sigmf-meta is missing")
    if path.suffix.lower() != ".sigmf-meta":
        yield from _archive(path, options.format)
        return
    metadata, data = parse(path.read_bytes()), data_file(path)
    if not data.is_file():
        raise ValueError(f"it is metadata only: its data file {data.name} is missing")
    yield from _recording(metadata, lambda: data.open("rb"), data.stat().st_size, "", options.format)


def _archive(path: Path, format: str | None) -> Iterator[Source]:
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
            metadata = parse(file.read())
        if (data := meta.with_name(data_name(meta, metadata))) not in members:
            raise ValueError(f"the archive lacks {data}")
        member, size = members[data]
        yield from _recording(
            metadata, partial(open_member, member), size, f"#{meta.with_suffix('')}", format
        )


def _recording(
    metadata: Metadata, open_file: OpenFile, size: int, part: str, format: str | None
) -> Iterator[Source]:
    """A source for each capture and channel: samples are not continuous from one capture to the next."""
    info = metadata["global"]
    datatype = get(info, "core:datatype", str)
    if not (match := re.fullmatch(r"([rc])([fiu]32|f64|[iu]16|[iu]8)(_[lb]e)?", datatype)):
        raise ValueError(f"core:datatype {datatype!r:.60} is not a SigMF data type")
    dtype, real = dtype_info(datatype)["component_dtype"], match[1] == "r"
    channels = get(info, "core:num_channels", int, 1)
    if not 1 <= channels <= MAX_CHANNELS:
        raise ValueError(f"core:num_channels must be from 1 to {MAX_CHANNELS}, not {channels}")
    rate = as_rate(get(info, "core:sample_rate", float, None))
    offset = get(info, "core:offset", int, 0)
    if not (gain := get(info, "reformer:gain", float, 1.0)) > 0:
        raise ValueError(f"reformer:gain must be positive, not {gain}")

    captures = sorted(metadata["captures"], key=lambda capture: get(capture, "core:sample_start", int, 0))
    if not captures or get(captures[0], "core:sample_start", int, 0) > offset:
        captures.insert(0, {})
    headers = [get(capture, "core:header_bytes", int, 0) for capture in captures]
    window = get(info, "reformer:window", int, None)
    if not (real or window or any(headers[1:])):
        with open_file() as file:
            dtype = _true_type(probe(file, size - headers[0], headers[0]), dtype, datatype, format)
    stride = sample_bytes(dtype, real) * channels
    length, spare = divmod(size - sum(headers) - get(info, "core:trailing_bytes", int, 0), stride)
    edges = [*(max(get(capture, "core:sample_start", int, 0) - offset, 0) for capture in captures), length]
    if length < 1 or spare or edges[-2] > length:
        raise ValueError(f"its data is empty or truncated: {size} bytes do not fit its {datatype} captures")
    if checksum := get(info, "core:sha512", str, None):
        with open_file() as file:
            if hashlib.file_digest(file, "sha512").hexdigest() != checksum.lower():  # type: ignore[call-overload]
                raise ValueError("its data does not match core:sha512: it is truncated, changed or another's")

    if window:
        spans = _own_spans(metadata, length, window)
        opener = interleaved(open_file, dtype, gain=gain)
        yield Source(length, opener, spans, rate, window=window, independent=True, part=part)
        return
    centres = [get(each, "core:frequency", float, get(each, "frequency", float, None)) for each in captures]
    bands = [partial(_band, rate, centre or 0.0) for centre in centres]
    by_capture = _annotations(metadata["annotations"], offset, edges, bands)
    labelled = any(each.label for annotations in by_capture for each in annotations)
    skipped = 0
    for first, stop, header, centre, notes in zip(
        edges, edges[1:], headers, centres, by_capture, strict=False
    ):
        skipped += header
        # An unlabelled annotation of a whole capture is a note on it, and marks nothing out.
        marked = [(each.first, each.stop) for each in notes if each.stop - each.first < stop - first]
        for channel in range(channels if stop > first else 0):
            opener = interleaved(
                open_file, dtype, skipped + first * stride, channels, channel, real=real, gain=gain
            )
            source = recording(stop - first, opener, rate, marked=marked, real=real, part=part, origin=first)
            if labelled:
                source.spans, source.unannotated = to_spans(each for each in notes if each.label), False
            source.state("center_frequency", centre or None)
            source.state("synthetic", FAKE if info.get("reformer:synthetic") else None)
            yield source


def _true_type(data: np.ndarray, stated: np.dtype, datatype: str, format: str | None) -> np.dtype:
    """The stated type, or the user's if the bytes are plainly not of the stated one."""
    name = next((name for name, code in SAMPLE_TYPES.items() if np.dtype(code) == stated), None)
    if name is None or not (likely := other_type(data, name)):
        return stated
    if format not in SAMPLE_TYPES:
        raise ValueError(
            f"its core:datatype is {datatype}, but its bytes look like {likely}: "
            f"pass --format {likely} (format=), or {name} if the metadata is right"
        )
    return np.dtype(SAMPLE_TYPES[format])


def _annotations(
    items: list[Metadata],
    offset: int,
    edges: list[int],
    bands: Sequence[Callable[[Metadata], tuple[float, float]]],
) -> list[list[Annotation]]:
    """The annotations of each capture, counted from its start."""
    by_capture: list[list[Annotation]] = [[] for _ in bands]
    for item in items:
        label = (get(item, "core:label", str, "") or get(item, "core:description", str, "")).strip()
        first = get(item, "core:sample_start", int) - offset
        capture = min(bisect_right(edges, max(first, 0)), len(bands)) - 1
        stop = first + get(item, "core:sample_count", int, edges[capture + 1] - first)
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
    low, high = (get(item, f"core:freq_{edge}_edge", float, math.nan) for edge in ("lower", "upper"))
    for zero in (centre, 0):
        if rate and low < high and abs((low + high) / 2 - zero) < rate / 2:
            return max((low - zero) / rate, -0.5), min((high - zero) / rate, 0.5)
    return NO_BAND


def _own_spans(metadata: Metadata, length: int, window: int) -> Spans:
    """A span for each window of a file that we wrote, where an annotation is a run of like windows.

    Where the annotations are bursts, the captures are those runs.
    """
    items = [
        {**each, "core:sample_count": each.get("reformer:sample_count"), "core:label": each["reformer:label"]}
        for each in metadata["captures"]
        if "reformer:label" in each
    ] or metadata["annotations"]
    first, size = (np.array([get(a, f"core:sample_{key}", int) for a in items]) for key in ("start", "count"))
    if not items or (first + size > length).any() or (first[1:] < (first + size)[:-1]).any():
        raise ValueError(f"its annotations are missing, overlap, or are not within its {length} samples")
    counts = size // window
    run = np.repeat(np.arange(len(items)), counts)
    into_run = (np.arange(len(run)) - (counts.cumsum() - counts)[run]) * window
    names = [get(item, "core:label", str) for item in items]
    listed = get(metadata["global"], "reformer:classes", list, [])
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
