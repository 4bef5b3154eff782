"""What every reader returns: a stream of samples that is read on demand, and the labelled spans in it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reformer.data.fields import PER_WINDOW

BATCH = 2**20  # samples read at a time
LONGEST_WINDOW = 4096  # that a model takes; a longer record is a recording

Read = Callable[[int, int], np.ndarray]  # (first, stop) -> complex64 samples
Opener = Callable[[], AbstractContextManager[Read]]


@dataclass
class Spans:
    """Stretches of a stream that belong to a class; the arrays have a row for each."""

    first: np.ndarray
    stop: np.ndarray
    labels: np.ndarray  # UNLABELLED for those to leave out
    classes: list[str] | None  # None until a table, the folder or the file's name gives one
    band: np.ndarray | None = None  # (low, high) in cycles a sample to filter to; NaN: no filter
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # the per-window fields of `Signals`
    overlap: dict[str, int] = field(default_factory=dict)  # each class's samples that another also claimed

    def only(self, mask: np.ndarray) -> "Spans":
        """The spans that `mask` picks, with the classes that they have."""
        present, labels = np.unique(self.labels[mask], return_inverse=True)
        classes = self.classes and [self.classes[label] for label in present if label >= 0]
        band = None if self.band is None else self.band[mask]
        fields = {name: values[mask] for name, values in self.fields.items()}
        return Spans(self.first[mask], self.stop[mask], labels - (present < 0).sum(), classes, band, fields)


@dataclass
class Source:
    """One continuous recording, or stored windows laid end to end."""

    length: int
    open: Opener
    spans: Spans
    sample_rate: float | None = None
    unannotated: bool = False  # and so searched for idle air
    marked: list[tuple[int, int]] = field(default_factory=list)  # unlabelled stretches that are never idle
    window: int | None = None  # the length of its windows, if it was cut already
    independent: bool = False  # its windows have nothing in common but the file
    real: bool = False  # its imaginary part is missing
    part: str = ""  # tells the recordings of one file apart
    origin: int = 0  # where this stream starts in its recording
    original: "Source | None" = None  # that this one was filtered from
    file: str = "the data"  # for messages
    recording: str = "data"  # its file's path within the folder that was asked for

    def label(self, labels: Any, classes: list[str]) -> None:
        """Give a label to each span, or one to all."""
        self.spans.labels, self.spans.classes = np.broadcast_to(labels, len(self.spans.first)), classes
        self.independent = self.window is not None

    def state(self, name: str, values: Any) -> None:
        """Give a field to each span, or one value to all, unless it is None or known already."""
        if values is not None:
            with np.errstate(over="ignore"):
                values = np.asarray(values, PER_WINDOW[name])
            self.spans.fields.setdefault(name, np.broadcast_to(values, len(self.spans.first)))

    @contextmanager
    def checked(self) -> Iterator[Read]:
        """`open`, with samples that are missing or not finite refused."""

        def checked(first: int, stop: int) -> np.ndarray:
            samples = read(first, stop)
            if len(samples) != stop - first:
                raise ValueError(f"it is truncated: it ends before sample {stop}")
            if not (finite := np.isfinite(samples)).all():
                bad = first + finite.argmin()
                place = f"window {bad // self.window}" if self.window else f"sample {bad}"
                raise ValueError(f"it holds NaN or infinite values, at {place}")
            return samples

        with self.open() as read:
            yield checked


def recording(length: int, open: Opener, sample_rate: float | None = None, **rest: Any) -> Source:
    """An unannotated recording."""
    spans = Spans(np.array([0]), np.array([length]), np.array([0]), None)
    return Source(length, open, spans, sample_rate, unannotated=True, **rest)


def stored_windows(count: int, window: int, open: Opener, **rest: Any) -> Source:
    """Windows that have no labels yet."""
    edges = np.arange(count + 1) * window
    spans = Spans(edges[:-1], edges[1:], np.zeros(count, np.int64), None)
    return Source(count * window, open, spans, window=window, **rest)


@dataclass
class Notes:
    """What a load tells its user."""

    losses: list[str] = field(default_factory=list)  # what it left out that might have been wanted
    remarks: list[str] = field(default_factory=list)


def printable(text: object) -> str:
    """Users' text on one line, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@contextmanager
def blame(name: object) -> Iterator[None]:
    """Name the file in whatever goes wrong with it: parsers raise all kinds of errors on a damaged one."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        known = isinstance(error, ValueError | TypeError | OSError)
        cause = error if known else f"it is damaged or of another format ({type(error).__name__}: {error})"
        raise ValueError(printable(f"{name}: {cause}")) from error
