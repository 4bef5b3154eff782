"""`Signals`: labelled I/Q windows in memory, checked and brought to one layout."""

import copy
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from reformer.data.convert import as_array, as_rate, as_windows, common_rate
from reformer.data.fields import PER_WINDOW, as_bursts, as_per_window, join_bursts, join_fields
from reformer.data.labels import UNLABELLED, as_labels
from reformer.data.write import write_signals
from reformer.files import StrPath


@cache
def _memory() -> int:
    return psutil.virtual_memory().total


def allocate(count: int, window: int, advice: str) -> np.ndarray:
    """Room for windows, refused at once if the machine has too little memory."""
    needed, memory = 8 * count * window, _memory()
    if needed > 0.8 * memory:
        raise ValueError(
            f"{count} windows need {needed / 1e9:.1f} GB of {memory / 1e9:.1f} GB of memory: {advice}"
        )
    return np.empty((count, window), np.complex64)


class Signals:
    """Windows of I/Q with a class each.

    iq: complex64 (N, L). labels: int64 (N,), indices into `classes`; -1 or None leaves a window out.
    Optional, per window: `recording`, the id of the capture that it was cut from; `start`, its first sample
    there; `snr_db`, `frequency_offset` in cycles a sample and `center_frequency` in Hz, NaN where unknown;
    `synthetic`, 0 if it was recorded, 1 (True) for a model's fake and 2 from the synthesiser.
    Long fakes have `bursts`, int64 (N, B, 2): where each starts and stops. Empty spans fill the rows up.
    """

    def __init__(
        self,
        iq: Any,
        labels: Any,
        classes: Any = None,
        *,
        recording: Any = None,
        start: Any = None,
        snr_db: Any = None,
        frequency_offset: Any = None,
        center_frequency: Any = None,
        synthetic: Any = None,
        sample_rate: float | None = None,
        bursts: Any = None,
    ) -> None:
        self.iq = as_windows(iq)
        finite = np.isfinite(self.iq).all(axis=1)
        if not finite.all():
            raise ValueError(f"iq holds NaN or infinite values, first in window {finite.argmin()}")
        self.labels, self.classes = as_labels(labels, classes, len(self))
        if len(self.labels) != len(self):
            raise ValueError(f"there are {len(self.labels)} labels for {len(self)} windows")
        self.recording = as_per_window("recording", recording, len(self))
        self.start = as_per_window("start", start, len(self))
        self.snr_db = as_per_window("snr_db", snr_db, len(self))
        self.frequency_offset = as_per_window("frequency_offset", frequency_offset, len(self))
        self.center_frequency = as_per_window("center_frequency", center_frequency, len(self))
        self.synthetic = as_per_window("synthetic", synthetic, len(self))
        self.sample_rate = as_rate(sample_rate)
        self.bursts = as_bursts(bursts, len(self), self.window)
        if unlabelled := np.count_nonzero(self.labels == UNLABELLED):
            if unlabelled == len(self):
                raise ValueError("all windows are unlabelled (-1 or None): give them a class")
            logging.getLogger(__name__).warning(f"Left out {unlabelled} unlabelled windows")
            vars(self).update(vars(self[self.labels != UNLABELLED]))

    @property
    def window(self) -> int:
        return self.iq.shape[1]

    def __len__(self) -> int:
        return len(self.iq)

    def __repr__(self) -> str:
        return f"Signals({len(self)} windows of {self.window} samples, classes={self.classes})"

    def __getitem__(self, index: Any) -> "Signals":
        """The windows that indices, a mask or a slice pick, perhaps none. All class names are kept."""
        if not isinstance(index, slice):
            index = np.atleast_1d(as_array(index))
            if index.ndim != 1:
                raise ValueError(f"select windows by indices, a mask or a slice, not shape {index.shape}")
            index = index if index.size else index.astype(np.int64)
        picked = copy.copy(self)
        picked.classes = list(self.classes)
        for name, values in {"iq": self.iq, "labels": self.labels, **self.fields()}.items():
            setattr(picked, name, values[index])
        picked.bursts = None if self.bursts is None else self.bursts[index]
        return picked

    def planar(self) -> np.ndarray:
        """float32 (N, 2, L): I, then Q."""
        return np.stack([self.iq.real, self.iq.imag], axis=1)

    def fields(self) -> dict[str, np.ndarray]:
        """The per-window fields that are known."""
        return {name: values for name in PER_WINDOW if (values := getattr(self, name)) is not None}

    def save(
        self, path: StrPath, overwrite: bool = False, *, format: str | None = None, synthetic: bool = False
    ) -> list[Path]:
        """Write in the format that the suffix or `format` names, and return the files.

        Generated windows keep their mark; `synthetic` marks the others too.
        """
        return write_signals(
            [self],
            path,
            count=len(self),
            format=format,
            overwrite=overwrite,
            synthetic=synthetic,
        )

    @staticmethod
    def concatenate(parts: Sequence["Signals"]) -> "Signals":
        """Join sets, matching classes by name. Equal recording ids mean the same recording.

        The sample rate is known only if that of every part is.
        """
        if not parts:
            raise ValueError("there is nothing to concatenate")
        if len(windows := {part.window for part in parts}) > 1:
            raise ValueError(f"cannot join windows of different lengths: {sorted(windows)}")
        rates = [part.sample_rate for part in parts if part.sample_rate]
        if rates and not common_rate(rates):
            raise ValueError(f"cannot join windows of mixed sample rates: {sorted(set(rates))}")
        all_stated = all(part.sample_rate for part in parts if len(part))
        rate = common_rate(rates) if rates and all_stated else None
        classes = list(dict.fromkeys(name for part in parts for name in part.classes))
        position = {name: index for index, name in enumerate(classes)}
        labels = [np.array([position[name] for name in part.classes])[part.labels] for part in parts]
        sizes, window = [len(part) for part in parts], parts[0].window
        fields = join_fields([part.fields() for part in parts], sizes, window)
        bursts = join_bursts([part.bursts for part in parts], sizes, window)
        iq = np.concatenate([part.iq for part in parts])
        return Signals(iq, np.concatenate(labels), classes, sample_rate=rate, bursts=bursts, **fields)
