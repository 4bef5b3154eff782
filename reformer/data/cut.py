"""Lay windows over a source without loading it, and read the ones that are chosen."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reformer.data.labels import UNLABELLED
from reformer.data.source import BATCH, Source, Spans, blame


@dataclass
class Cut:
    """The windows of one source: each is a position in its stream and the span that it lies in."""

    source: Source
    window: int
    span: np.ndarray
    position: np.ndarray
    idle: int = 0  # windows that were dropped as idle

    @property
    def spans(self) -> Spans:
        return self.source.spans

    @property
    def classes(self) -> list[str]:
        return self.spans.classes or []

    @property
    def labels(self) -> np.ndarray:
        return self.spans.labels[self.span]

    def keep(self, mask: np.ndarray) -> None:
        self.span, self.position = self.span[mask], self.position[mask]

    def fields(self) -> dict[str, np.ndarray]:
        """The per-window fields of `Signals` that are known."""
        fields = {name: values[self.span] for name, values in self.spans.fields.items()}
        into_span = self.position - self.spans.first[self.span]
        recording = self.source.recording + self.source.part
        if not self.source.independent:
            names = np.array([recording] * len(self.classes))
            if self.spans.band is not None:  # what a filter has separated shares no samples
                names = np.array([f"{recording}#{name}" for name in self.classes])
            return fields | {"recording": names[self.labels], "start": self.source.origin + self.position}
        if "start" in fields:
            fields["start"] = fields["start"] + into_span
        if "recording" not in fields and self.window != self.source.window:  # pieces of a stored window
            fields |= {
                "recording": np.char.add(f"{recording}#", self.span.astype(str)),
                "start": into_span,
            }
        return fields

    def batches(self) -> Iterator[np.ndarray]:
        """The windows in order, complex64 (n, window), with each run of neighbours read at once."""
        bands = self.spans.band
        apart = np.diff(self.position) != self.window
        apart[:: BATCH // self.window + 1] = True
        if bands is not None:
            apart |= np.diff(self.span) != 0
        edges = np.flatnonzero(np.concatenate([[True], apart, [True]])).tolist()
        with blame(self.source.file), self.source.checked() as read:
            for i, j in pairwise(edges):
                first = int(self.position[i])
                stop = first + (j - i) * self.window
                if bands is None or np.isnan(bands[self.span[i], 0]):
                    samples = read(first, stop)
                else:
                    from reformer.data.filters import read_band

                    samples = read_band(read, self.source.length, first, stop, *bands[self.span[i]])
                yield samples.reshape(-1, self.window)


def cut(source: Source, window: int, keep_idle: bool) -> Cut:
    """Consecutive windows from the start of each labelled span."""
    spans = source.spans
    counts = (spans.stop - spans.first) // window * (spans.labels != UNLABELLED)
    span = np.repeat(np.arange(len(counts)), counts)
    position = spans.first[span] + (np.arange(len(span)) - (counts.cumsum() - counts)[span]) * window
    result = Cut(source, window, span, position)
    if source.unannotated and not keep_idle and len(span):
        from reformer.data.idle import busy_windows

        # The floor is judged before any filter of ours, which would colour it.
        original = source.original or source
        edges = (np.arange(len(span) + 1) * window * (original.length / source.length)).astype(np.int64)
        with blame(source.file), original.checked() as read:
            busy = busy_windows(read, original.length, edges)
        for first, stop in source.marked:
            busy[np.searchsorted(edges[1:], first, "right") : np.searchsorted(edges, stop)] = True
        result.keep(busy)
        result.idle = int((~busy).sum())
    return result
