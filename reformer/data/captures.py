"""Put windows back where they were cut from, so that training sees whole bursts and true gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reformer.data.signals import Signals


@dataclass(frozen=True)
class Capture:
    """The windows of one recording, in order. A *place* counts their samples; a *time*, the recording's."""

    iq: np.ndarray  # (W, L)
    starts: np.ndarray  # (W,) the time of each window
    rows: np.ndarray  # all its windows in their set, of which these may be only the first

    @property
    def samples(self) -> np.ndarray:
        return self.iq.reshape(-1)

    @cached_property
    def borders(self) -> np.ndarray:
        """The places at which unbroken stretches begin, and the last one's end."""
        window = self.iq.shape[1]
        return np.r_[0, np.flatnonzero(np.diff(self.starts) != window) + 1, len(self.starts)] * window

    def time(self, places: np.ndarray) -> np.ndarray:
        """For places that may lie between samples."""
        window = self.iq.shape[1]
        rows = np.clip(places // window, 0, len(self.starts) - 1).astype(int)
        return self.starts[rows] + (places - rows * window)


def _recordings(signals: Signals, label: int) -> list[np.ndarray]:
    """The rows of each that has two windows or more of the class, in the order of time."""
    if signals.start is None:
        return []
    rows = np.flatnonzero(signals.labels == label)
    names = np.zeros(len(rows)) if signals.recording is None else signals.recording[rows]
    recording = np.unique(names, return_inverse=True)[1]
    order = np.lexsort((signals.start[rows], recording))
    order = order[np.bincount(recording)[recording[order]] > 1]
    return np.split(rows[order], np.flatnonzero(np.diff(recording[order])) + 1) if len(order) else []


def placed_rows(signals: Signals, label: int) -> np.ndarray:
    """A class's windows, but for those whose place is unknown or that are all there is of their recording."""
    return np.concatenate([np.zeros(0, int), *_recordings(signals, label)])


def captures_of(signals: Signals, label: int, most: int, most_samples: int) -> list[Capture]:
    """Up to `most` of the recordings of a class's `placed_rows`, with `most_samples` in all."""
    groups = _recordings(signals, label)
    if not groups or signals.start is None:
        return []
    groups = [
        groups[i] for i in np.unique(np.linspace(0, len(groups) - 1, min(most, len(groups))).astype(int))
    ]
    captures, left = {}, most_samples // signals.window
    for rank, index in enumerate(np.argsort([len(group) for group in groups])):  # short ones leave more
        group = _without_overlap(groups[index], signals.start, signals.window, left // (len(groups) - rank))
        captures[index] = Capture(signals.iq[group], signals.start[group], groups[index])
        left -= len(group)
    return [captures[index] for index in sorted(captures)]


def _without_overlap(rows: np.ndarray, start: np.ndarray, window: int, most: int) -> np.ndarray:
    following, kept = np.searchsorted(start[rows], start[rows] + window), [0]
    while len(kept) < most and following[kept[-1]] < len(rows):
        kept.append(following[kept[-1]])
    return rows[kept]
