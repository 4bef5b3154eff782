"""`judge`: whether one class's fakes are good, doubtful or poor, and what they lose.

Each trait gives a figure for every window. A trait fails if, beyond some value, there is a share of the real
windows that the fakes lack even with the trait's tolerance added, or the reverse. That one test sees a shift,
a lost kind of window and an invented one. Fisher's exact test allows for the number of windows.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from reformer.evaluation import traits
from reformer.evaluation.radio import unit_power
from reformer.evaluation.receivers.bank import Receivers, tune
from reformer.evaluation.receivers.baseband import spread, strongest_stretch
from reformer.quality import VERDICTS

MOST_SAMPLES = 2**17  # of one side
FEWEST_WINDOWS = 48  # that are kept of a side, however long
LONGEST = 4096  # samples of a window


class _Bar(NamedTuple):
    tolerances: float  # how many of a trait's tolerances are forgiven
    share: float  # of the windows, that must be missing or invented
    chance: float  # Fisher's p. A class takes some forty tests, each at its most telling value


_BARS = {"poor": _Bar(2, 0.5, 1e-4), "doubtful": _Bar(1, 0.2, 5e-4)}
_RARE = 5  # a kind of window that one side has this many times as often is lost, however small its share

_MORE = "train on more windows"
_LOSSES = {  # by kind, the most telling first: what is lost, and what to try
    "eye": ("the FSK eye differs", 'try codec="fsk", or longer or cleaner windows'),
    "constellation": (
        "the constellation differs",
        'try codec="linear" or "ofdm", or longer or cleaner windows',
    ),
    "pulse widths": ("pulses and gaps differ", "try windows that hold several whole pulses"),
    "symbol clock": ("the symbol clock differs", "name the codec, or give each symbol rate its own class"),
    "level": ("the level differs", "give idle air and each gain setting a class of its own"),
    "modulation": ("the modulation differs", f"name the codec, or {_MORE}"),
    "envelope": ("the envelope differs", f"name the codec, or {_MORE}"),
    "spectrum": ("the spectrum differs", f"{_MORE}, or give each channel its own class"),
}


@dataclass(frozen=True)
class Check:
    """One measure. `real` and `fake` are medians, or the quantile at which a failed measure differs."""

    measure: str
    kind: str
    real: float
    fake: float
    unit: str
    verdict: str

    def __str__(self) -> str:
        style = "z.1f" if self.unit == " dB" else "z.3g"
        return f"{self.measure} {self.fake:{style}}{self.unit}, real {self.real:{style}}"


@dataclass(frozen=True)
class Judgement:
    verdict: str  # good, doubtful or poor
    reason: str  # one line: what is lost, and what to try
    checks: tuple[Check, ...]  # worst first
    receivers: Receivers = field(compare=False, repr=False)  # as tuned on the real windows


def judge(real: np.ndarray, fakes: np.ndarray) -> Judgement:
    """Set the fakes of one class against its real windows. Both are complex (N, L), with the same L."""
    real, fakes = np.asarray(real), np.asarray(fakes)
    if real.ndim != 2 or fakes.ndim != 2 or real.shape[1] != fakes.shape[1] or not (real.size and fakes.size):
        raise ValueError(f"need windows (N, L) of one length, not shapes {real.shape} and {fakes.shape}")
    if not (np.isfinite(real).all() and np.isfinite(fakes).all()):
        raise ValueError("the windows hold NaN or infinite values")
    found = [traits.level(real, fakes)]
    real, fakes = _prepared(real), _prepared(fakes)
    found += traits.waveform_traits(real, fakes)
    found += traits.receiver_traits(real, fakes, receivers := tune(real))

    def rank(check: Check) -> tuple[int, int]:
        return VERDICTS.index(check.verdict), list(_LOSSES).index(check.kind)

    checks = tuple(sorted(map(_check, found), key=rank))
    worst = checks[0]
    if worst.verdict == "good":
        kinds = list(dict.fromkeys(check.kind for check in checks))
        return Judgement("good", f"as real in {', '.join(kinds[:-1])} and {kinds[-1]}", checks, receivers)
    loss, remedy = _LOSSES[worst.kind]
    return Judgement(worst.verdict, f"{loss} ({worst}): {remedy}", checks, receivers)


def _prepared(iq: np.ndarray) -> np.ndarray:
    """A bounded number of windows at unit power."""
    iq = spread(iq, max(FEWEST_WINDOWS, MOST_SAMPLES // iq.shape[1]))
    return unit_power(strongest_stretch(iq.astype(complex), LONGEST)).astype(np.complex64)


def _check(trait: traits.Trait) -> Check:
    verdict, quantile = "good", 0.5
    tolerance = trait.tolerance * (2 if len(trait.real) == 1 else 1)  # one window shows nothing of the spread
    for name, bar in reversed(_BARS.items()):
        for sign in (1,) if trait.only_rises else (1, -1):
            real, fakes = sign * trait.real, sign * trait.fakes - bar.tolerances * tolerance
            if (where := _excess(fakes, real, bar)) is not None:
                verdict, quantile = name, where if sign > 0 else 1 - where
    if abs(np.median(trait.real) - np.median(trait.fakes)) > trait.tolerance:
        quantile = 0.5
    figures = [float(np.quantile(values, quantile)) for values in (trait.real, trait.fakes)]
    return Check(trait.measure, trait.kind, figures[0], figures[1], trait.unit, verdict)


def _excess(higher: np.ndarray, lower: np.ndarray, bar: _Bar) -> float | None:
    """The quantile at which `higher` lies furthest above `lower`, or None if it nowhere passes the bar."""
    n, m = len(higher), len(lower)
    cuts = np.unique(np.r_[higher, lower])
    above = (
        n - np.searchsorted(np.sort(higher), cuts, "right"),
        m - np.searchsorted(np.sort(lower), cuts, "right"),
    )
    shares = above[0] / n, above[1] / m
    telling = shares[0] - shares[1] >= bar.share
    if bar.share < 0.5:
        rare = (shares[0] >= _RARE * shares[1]) | (1 - shares[1] >= _RARE * (1 - shares[0]))
        telling |= rare & (shares[0] > shares[1])
    if not telling.any():
        return None
    chance = _fisher(above[0][telling], above[1][telling], n, m)
    # One or two real windows cannot reach the bar. They fail the fakes if they lie beyond every one of them.
    if chance.min() > max(bar.chance, 1.001 * np.exp(-_log_choose(n + m, n))):
        return None
    best = np.flatnonzero(telling)[chance.argmin()]
    return float(1 - (shares[0][best] + shares[1][best]) / 2)


def _fisher(a: np.ndarray, b: np.ndarray, n: int, m: int) -> np.ndarray:
    """The chance that `a` or more of a + b windows, drawn from n + m, are among the n."""
    drawn, k = (a + b)[:, None], a[:, None] + np.arange(min(n, m) + 1)
    possible = (k <= n) & (k <= drawn)
    k = np.where(possible, k, a[:, None])
    return (np.exp(_log_choose(n, k) + _log_choose(m, drawn - k) - _log_choose(n + m, drawn)) * possible).sum(
        1
    )


def _log_choose(n: int, k: np.ndarray | int) -> np.ndarray:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
