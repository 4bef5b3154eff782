"""Load labelled windows from files, folders or memory: index them all, choose, and read only the chosen."""

import logging
import math
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from reformer.data.convert import as_rate
from reformer.data.cut import Cut, cut
from reformer.data.fields import join_fields
from reformer.data.find import find_files
from reformer.data.formats import registry
from reformer.data.formats.arrays import find_names, from_memory
from reformer.data.labels import as_names
from reformer.data.signals import Range, Signals, allocate, as_bounds
from reformer.data.source import Source, blame, printable

DEFAULT_WINDOW = 1024

log = logging.getLogger(__name__)


@dataclass
class Survey:
    """What a load would return, without the samples."""

    cuts: list[Cut]
    classes: list[str]
    labels: np.ndarray
    window: int
    sample_rate: float | None
    idle_share: dict[str, float]  # of each class's windows, dropped
    notes: list[str]  # what was left out, and why

    def fields(self) -> dict[str, np.ndarray]:
        return join_fields([c.fields() for c in self.cuts], [len(c.span) for c in self.cuts], self.window)

    def batches(self) -> Iterator[np.ndarray]:
        return (batch for each in self.cuts for batch in each.batches())


def load_signals(
    data: Any,
    window: int | None = None,
    *,
    format: str | None = None,
    keep_idle: bool = False,
    sample_rate: float | None = None,
    classes: Sequence[str] | None = None,
    snr_db: Range | None = None,
    per_class: int | None = None,
) -> Signals:
    """Labelled windows from a file, a folder per class, (iq, labels[, classes]) or a TorchSig data set.

    window: samples a window; by default that of stored windows, and 1024 for recordings.
    format: the sample type of raw files whose name does not say it, such as "cf32".
    keep_idle: keep the idle air of unannotated recordings. sample_rate: for files that do not state it.
    classes, snr_db (a value or an inclusive range) and per_class (evenly spread) choose what is read.
    """
    found = survey(
        data,
        window,
        format=format,
        keep_idle=keep_idle,
        sample_rate=sample_rate,
        classes=classes,
        snr_db=snr_db,
        per_class=per_class,
    )
    iq = allocate(len(found.labels), found.window, "choose some with --classes, --snr-db or --per-class")
    row = 0
    for batch in found.batches():
        iq[row : row + len(batch)] = batch
        row += len(batch)
    for note in found.notes:
        log.info(note)
    return Signals(iq, found.labels, found.classes, sample_rate=found.sample_rate, **found.fields())


def survey(
    data: Any,
    window: int | None = None,
    *,
    format: str | None = None,
    keep_idle: bool = False,
    sample_rate: float | None = None,
    classes: Sequence[str] | None = None,
    snr_db: Range | None = None,
    per_class: int | None = None,
) -> Survey:
    """Index and choose as `load_signals` does."""
    for name, value in (("window", window), ("per_class", per_class)):
        if value is not None and not 1 <= operator.index(value) < 2**31:
            raise ValueError(f"{name} must be from 1 to 2^31, not {value}")
    snr_range = None if snr_db is None else as_bounds("snr_db", snr_db, -math.inf, math.inf)
    notes: list[str] = []
    sources = list(_sources(data, format, per_class, notes))
    on_offer = list(dict.fromkeys(name for source, *_, folder in sources for name in _names(source, folder)))
    if classes is None:
        chosen = on_offer
    else:
        chosen = list(dict.fromkeys(as_names([classes] if isinstance(classes, str) else classes)))
        if unknown := [name for name in chosen if name not in on_offer]:
            raise ValueError(f"there is no class {unknown[0]!r}: the classes are {on_offer}")
    position = {name: i for i, name in enumerate(chosen)}
    sources = [each for each in sources if any(name in position for name in _names(each[0], each[3]))]
    if not sources:
        raise ValueError("there are no labelled signals to load")

    stored = {source.window: file for source, file, *_ in sources if source.window}
    if window is None and len(stored) > 1:
        raise ValueError(
            printable(f"stored windows differ in length ({_two(stored)}): pass --window (window=)")
        )
    window = window or next(iter(stored), DEFAULT_WINDOW)
    rates = {source.sample_rate: file for source, file, *_ in sources if source.sample_rate}
    if (given := as_rate(sample_rate)) is not None:
        rates.setdefault(given, "--sample-rate")
    if len(rates) > 1:
        raise ValueError(printable(f"mixed sample rates ({_two(rates)}): resample, or load them apart"))

    cuts = [cut(*each, window, keep_idle) for each in sources]
    labels = np.concatenate([np.array([position.get(n, -1) for n in c.classes])[c.labels] for c in cuts])
    found = np.bincount(labels[labels >= 0], minlength=len(chosen))
    idle = _account(cuts, position, found, notes)
    keep = _choose(cuts, labels, snr_range, per_class)
    for each, mask in zip(cuts, np.split(keep, np.cumsum([len(c.span) for c in cuts])[:-1]), strict=True):
        each.keep(mask)
    labels = labels[keep]
    idle_share = dict(zip(chosen, (idle / np.maximum(idle + found, 1)).tolist(), strict=True))
    if snr_range:
        present, labels = np.unique(labels, return_inverse=True)
        chosen = [chosen[i] for i in present]
    return Survey(
        [c for c in cuts if len(c.span)], chosen, labels, window, max(rates, default=None), idle_share, notes
    )


def _sources(
    data: Any, format: str | None, per_class: int | None, notes: list[str]
) -> Iterator[tuple[Source, str, str, str]]:
    """Each source with its file, its recording id and the class that it has if it names none."""
    if not isinstance(data, str | os.PathLike):
        yield from ((source, "the data", "data", "signal") for source in _in_memory(data, per_class))
        return
    files, passed = find_files(Path(data).expanduser(), format)
    if passed:
        examples = ", ".join(printable(path.name) for path in passed[:3]) + ", ..." * (len(passed) > 3)
        notes.append(f"Passed over {len(passed)} (notes, hidden files, empty folders): {examples}")
    for file in files:
        folder = normalize("NFC", file.folder or "")  # macOS stores accents apart from their letters
        with blame(file.path):
            sources = list(registry.read(file.path, file.format))
            if file.folder is None and any(_names(source, "") == [""] for source in sources):
                raise ValueError("it has no labels and lies beside the class folders: move it into one")
        yield from ((source, str(file.path), file.name, folder) for source in sources)


def _in_memory(data: Any, per_class: int | None) -> Iterator[Source]:
    if isinstance(data, Signals):
        arrays = {"labels": data.labels, "classes": data.classes, "sample_rate": data.sample_rate}
        yield from_memory(data.iq, **arrays, **data.fields())
    elif isinstance(data, Mapping):
        yield from_memory(**{name: data[key] for name, key in find_names(data).items()})
    elif hasattr(data, "__array__"):
        yield from_memory(data)
    elif isinstance(data, tuple) and len(data) in (2, 3) and hasattr(data[0], "__array__"):
        yield from_memory(**dict(zip(("iq", "labels", "classes"), data, strict=False)))
    elif hasattr(data, "__getitem__") or hasattr(data, "__iter__"):
        from reformer.data.formats.torchsig_sets import read_objects

        yield from read_objects(data, per_class)
    else:
        raise TypeError(
            f"cannot load signals from a {type(data).__name__}: pass a path, arrays or a data set"
        )


def _names(source: Source, folder: str) -> list[str]:
    return [folder] if source.spans is None or source.spans.classes is None else source.spans.classes


def _two(values: Mapping[Any, str]) -> str:
    return ", ".join(f"{value:.10g} in {file}" for value, file in list(values.items())[:2])


def _account(cuts: list[Cut], position: dict[str, int], found: np.ndarray, notes: list[str]) -> np.ndarray:
    """Note what gave no windows, refuse to lose a class that way, and count each class's idle ones."""
    idle, short = np.zeros(len(position), np.int64), 0
    for each in cuts:
        if each.idle:
            idle[position[each.classes[0]]] += each.idle
        sizes = each.spans.stop - each.spans.first
        for label in np.unique(each.spans.labels[sizes < each.window]):
            if (name := each.classes[label]) in position:
                if not found[position[name]]:
                    raise ValueError(
                        f"{printable(each.file)}: class {name!r} is in stretches of at most "
                        f"{sizes[each.spans.labels == label].max()} samples, too short for a window of "
                        f"{each.window}: pass a smaller --window (window=), or choose other --classes"
                    )
                short += int((sizes[each.spans.labels == label] < each.window).sum())
    if not found.any():
        raise ValueError(f"{printable(cuts[0].file)}: there are no windows of {list(position)}")
    if short:
        notes.append(f"Left out {short} recordings or annotations shorter than a window")
    if dropped := idle.sum():
        total = dropped + found.sum()
        notes.append(
            f"Dropped {dropped} of {total} windows ({dropped / total:.0%}) as idle; --keep-idle keeps them"
        )
    return idle


def _choose(
    cuts: list[Cut], labels: np.ndarray, snr_range: tuple[float, float] | None, per_class: int | None
) -> np.ndarray:
    keep = labels >= 0
    if snr_range:
        if lacking := [each.file for each in cuts if "snr_db" not in each.spans.fields]:
            raise ValueError(f"{printable(lacking[0])}: it records no SNR to choose by")
        snr = np.concatenate([each.spans.fields["snr_db"][each.span] for each in cuts])
        keep &= (snr >= snr_range[0]) & (snr <= snr_range[1])
        if not keep.any():
            raise ValueError(
                f"no window has an SNR from {snr_range[0]:g} to {snr_range[1]:g} dB: "
                f"they run from {np.fmin.reduce(snr):g} to {np.fmax.reduce(snr):g}"
            )
    for label in np.unique(labels[keep]) if per_class else ():
        members = np.flatnonzero(keep & (labels == label))
        if per_class and len(members) > per_class:
            keep[members] = False
            keep[members[(2 * np.arange(per_class) + 1) * len(members) // (2 * per_class)]] = True
    return keep
