"""Pulse and gap widths of on-off keyed signals, and how far some windows' are from the real ones.

A window is keyed if its smoothed envelope has two levels. It is sliced half-way between them, and the runs
that touch neither end are its pulses and gaps. The width error of a run of w samples is |ln(w / r)|, for the
nearest width r of a real run of its kind.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import ndimage

from reformer.evaluation.radio import unit_power
from reformer.evaluation.receivers.baseband import masked_mean

SMOOTHING = 7  # samples
LEAST_CONTRAST = 2.0  # on over off, in amplitude: 6 dB
# Of the envelope's variance, what two levels must explain. They explain 0.64 of a Gaussian, 0.81 of a sine.
LEAST_EXPLAINED = 0.85
_FEWEST_RUNS = 4
_WORST = float(np.log(2))  # a width that is out by more is simply another width


@dataclass(frozen=True, eq=False)
class PulseReceiver:
    """`measure` gives each window's mean width error, and NaN for a window with no whole pulse or gap."""

    label: ClassVar[str] = "pulse-width error"
    runs: np.ndarray  # of the real windows, as `runs` gives them

    def __str__(self) -> str:
        widths = (self.runs[self.runs[:, 1] == on, 2] for on in (1, 0))
        kinds = [
            f"{kind} of {np.median(w):.0f}"
            for kind, w in zip(("pulses", "gaps"), widths, strict=True)
            if len(w)
        ]
        return f"{' and '.join(kinds)} samples at the median"

    def measure(self, iq: np.ndarray, *, tuned_on: bool = False) -> np.ndarray:
        """tuned_on: these are the real windows, so each is measured against the others."""
        found = runs(iq, keyed_only=False)
        known, which = np.unique(self.runs[:, 1:], axis=0, return_inverse=True)
        distance = abs(np.log(found[:, 2, None] / known[:, 1]))
        unlike = found[:, 1, None] != known[:, 0]
        if tuned_on:  # a width that only this window has is not known to the others
            ends = (
                extreme(self.runs[:, 0], which, range(len(known)))
                for extreme in (ndimage.minimum, ndimage.maximum)
            )
            unlike |= np.logical_and(*(found[:, 0, None] == end for end in ends))
        error = np.where(unlike, _WORST, np.minimum(distance, _WORST)).min(1)
        count = np.bincount(found[:, 0], minlength=len(iq))
        return np.bincount(found[:, 0], error, len(iq)) / np.where(count, count, np.nan)


def tune(real: np.ndarray) -> PulseReceiver | None:
    """The real windows' widths, or None unless two windows or more are keyed."""
    found = runs(real)
    return PulseReceiver(found) if len(found) >= _FEWEST_RUNS and np.ptp(found[:, 0]) else None


def runs(iq: np.ndarray, keyed_only: bool = True) -> np.ndarray:
    """A row (window, 1 for a pulse or 0 for a gap, width in samples) for each whole run.

    Without `keyed_only`, any window whose levels are 6 dB apart is sliced, however ragged they are.
    """
    envelope = ndimage.uniform_filter1d(abs(unit_power(iq)), SMOOTHING)
    threshold = (envelope.min(1, keepdims=True) + envelope.max(1, keepdims=True)) / 2
    for _ in range(4):
        on = envelope > threshold
        high, low = masked_mean(envelope, on), masked_mean(envelope, ~on)
        threshold = (high + low) / 2
    residual = ((envelope - np.where(on, high, low)) ** 2).mean(1)
    keyed = high[:, 0] > LEAST_CONTRAST * low[:, 0]
    # The second condition is for one short pulse in much noise, where the noise is most of the variance.
    clear = (residual < (1 - LEAST_EXPLAINED) * envelope.var(1)) | (
        np.sqrt(residual) < (high - low)[:, 0] / 8
    )
    keyed &= clear if keyed_only else np.sqrt(residual) < (high - low)[:, 0] / 4
    on = ndimage.uniform_filter1d(on.astype(np.float32), SMOOTHING) > 0.5  # a majority vote drops glitches
    window, edge = np.nonzero(np.diff(on) & keyed[:, None])
    whole = window[1:] == window[:-1]
    return np.c_[window[1:], on[window[1:], edge[1:]], np.diff(edge)][whole]
