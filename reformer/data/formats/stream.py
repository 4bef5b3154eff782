"""What every writer takes: windows that pass by once, and their labels when they all have."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np

from reformer.data.fields import FAKE, RECORDED, join_bursts, join_fields
from reformer.data.source import BATCH

AHEAD = 1 << 25  # bytes that may wait to be written


class Chunk(Protocol):
    """What the writers need of a `Signals`."""

    iq: np.ndarray
    labels: np.ndarray
    classes: list[str]
    sample_rate: float | None
    bursts: np.ndarray | None

    def fields(self) -> dict[str, np.ndarray]: ...


def drain(batches: Iterable[np.ndarray], write: Callable[[np.ndarray], object]) -> None:
    """Pass each batch to `write` in turn, on another thread, while the next ones are being made."""
    with ThreadPoolExecutor(1) as writer:
        pending: deque[tuple[Future, int]] = deque()
        for batch in batches:
            pending.append((writer.submit(write, batch), batch.nbytes))
            while len(pending) > 1 and (pending[0][0].done() or sum(size for _, size in pending) > AHEAD):
                pending.popleft()[0].result()
        for written, _ in pending:
            written.result()


class Stream:
    """Iterates over complex64 (n, window) batches, and holds the chunks to what was promised of them."""

    def __init__(self, chunks: Iterable[Chunk], count: int, synthetic: bool) -> None:
        chunks = iter(chunks)
        first = next(chunks, None)
        if first is None or count < 1:
            raise ValueError("there are no windows to write")
        self.count, self._all_synthetic = count, synthetic
        self.classes, self.window, self.sample_rate = first.classes, first.iq.shape[1], first.sample_rate
        self._chunks = itertools.chain([first], chunks)
        self._labels: list[np.ndarray] = []
        self._fields: list[dict[str, np.ndarray]] = []
        self._bursts: list[np.ndarray | None] = []

    def __iter__(self) -> Iterator[np.ndarray]:
        seen, step = 0, BATCH // self.window + 1
        for chunk in self._chunks:
            if (chunk.classes, chunk.iq.shape[1], chunk.sample_rate) != (
                self.classes,
                self.window,
                self.sample_rate,
            ):
                raise ValueError("all chunks must have the same classes, window and sample rate")
            if (seen := seen + len(chunk.iq)) > self.count:
                break
            self._labels.append(chunk.labels.astype(np.min_scalar_type(len(self.classes))))
            self._fields.append(chunk.fields())
            self._bursts.append(chunk.bursts)
            for first in range(0, len(chunk.iq), step):
                yield np.ascontiguousarray(chunk.iq[first : first + step])
        if seen != self.count:
            raise ValueError(f"{self.count} windows were announced, but {seen} came")

    def bursts(self) -> np.ndarray | None:
        """(B, 2): where each burst that has passed starts and stops in the stream, if any chunk had some."""
        spans = join_bursts(self._bursts, [len(labels) for labels in self._labels], self.window)
        if spans is None:
            return None
        spans = spans + self.window * np.arange(self.count)[:, None, None]
        return spans[spans[..., 1] > spans[..., 0]]

    def fields(self) -> dict[str, np.ndarray]:
        """The labels and the other per-window fields of all that has passed."""
        joined = join_fields(self._fields, [len(labels) for labels in self._labels], self.window)
        if self._all_synthetic:
            marks = joined.get("synthetic", np.zeros(self.count, np.int8))
            joined["synthetic"] = np.where(marks == RECORDED, FAKE, marks)
        return {"labels": np.concatenate(self._labels, dtype=np.int64), **joined}
