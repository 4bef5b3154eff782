"""Load labelled windows from files, folders or memory: index them all, choose, and read only the chosen."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reformer.data.account import count_idle, count_overlap, count_short, count_unlabelled
from reformer.data.cut import Cut, cut
from reformer.data.fields import join_fields
from reformer.data.gather import gather
from reformer.data.labels import as_names
from reformer.data.options import Options, Range
from reformer.data.rates import to_complex, to_one_rate
from reformer.data.signals import Signals, allocate
from reformer.data.source import Notes, Source, printable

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
    notes: Notes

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
    resample: float | None = None,
    classes: Sequence[str] | None = None,
    snr_db: Range | None = None,
    per_class: int | None = None,
    label_from: str | None = None,
    array: str | None = None,
    layout: str | None = None,
    analytic: bool = False,
) -> Signals:
    """Labelled windows from a file, a folder per class, (iq, labels[, classes]) or a TorchSig data set.

    window: samples a window; by default that of stored windows, and 1024 for recordings.
    format: the sample type of raw files whose name does not say it, such as "cf32".
    keep_idle: keep the idle air of unannotated recordings.
    sample_rate: for files that do not state it. resample: the rate to bring all files to.
    classes, snr_db (a value or an inclusive range) and per_class (evenly spread) choose what is read.
    label_from: "folder", "parent", "name", a pattern whose group is the class, or an array or a column.
    array: the name of the I/Q array. layout: "rows", "columns", "iqiq" or "iiqq", if that is in doubt.
    analytic: load real-valued recordings as their analytic signal.
    """
    options = Options(
        window=window,
        format=format,
        keep_idle=keep_idle,
        sample_rate=sample_rate,
        resample=resample,
        classes=classes,
        snr_db=snr_db,
        per_class=per_class,
        label_from=label_from,
        array=array,
        layout=layout,
        analytic=analytic,
    )
    found = survey(data, options)
    iq = allocate(len(found.labels), found.window, "choose some with --classes, --snr-db or --per-class")
    row = 0
    for batch in found.batches():
        iq[row : row + len(batch)] = batch
        row += len(batch)
    for note in found.notes.losses:
        log.warning(note)
    for note in found.notes.remarks:
        log.info(note)
    return Signals(iq, found.labels, found.classes, sample_rate=found.sample_rate, **found.fields())


def survey(data: Any, options: Options) -> Survey:
    """Index and choose as `load_signals` does."""
    notes = Notes()
    sources = gather(data, options, notes)
    on_offer = list(dict.fromkeys(name for source in sources for name in source.spans.classes or ()))
    chosen = on_offer if options.classes is None else list(dict.fromkeys(as_names(options.classes)))
    if unknown := [name for name in chosen if name not in on_offer]:
        raise ValueError(f"there is no class {unknown[0]!r}: the classes are {on_offer}")
    position = {name: i for i, name in enumerate(chosen)}
    count_unlabelled(sources, notes)
    wanted = [source for source in sources if any(name in position for name in source.spans.classes or ())]
    if not wanted:
        raise ValueError(
            f"{printable(sources[0].file) if sources else 'the data'}: it has no labelled signals"
        )

    sources, rate = to_one_rate([to_complex(source, options) for source in wanted], options, notes)
    window = options.window or _stored_window(sources)
    cuts = [cut(source, window, options.keep_idle) for source in sources]
    labels = np.concatenate([np.array([position.get(n, -1) for n in c.classes])[c.labels] for c in cuts])
    found = np.bincount(labels[labels >= 0], minlength=len(chosen))
    overlapped = count_overlap(cuts, position, found, notes)
    count_short(cuts, position, found, overlapped, notes)
    idle_share = count_idle(cuts, position, found, notes)

    keep = _choose(cuts, labels, options.snr_range, options.per_class)
    for each, mask in zip(cuts, np.split(keep, np.cumsum([len(c.span) for c in cuts])[:-1]), strict=True):
        each.keep(mask)
    labels = labels[keep]
    if options.snr_range or overlapped:
        present, labels = np.unique(labels, return_inverse=True)
        chosen = [chosen[i] for i in present]
    return Survey([c for c in cuts if len(c.span)], chosen, labels, window, rate, idle_share, notes)


def _stored_window(sources: list[Source]) -> int:
    stored = {source.window: source.file for source in sources if source.window}
    if len(stored) > 1:
        two = ", ".join(f"{window} in {file}" for window, file in list(stored.items())[:2])
        raise ValueError(printable(f"stored windows differ in length ({two}): pass --window (window=)"))
    return next(iter(stored), DEFAULT_WINDOW)


def _choose(
    cuts: list[Cut], labels: np.ndarray, snr_range: tuple[float, float] | None, per_class: int | None
) -> np.ndarray:
    keep = labels >= 0
    if snr_range:
        if lacking := [each.source.file for each in cuts if "snr_db" not in each.spans.fields]:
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
