"""`judge`: whether one class's fakes are good, doubtful or poor, and what they lose.

Each trait gives a figure for every window. A trait fails if, beyond some value, there is a share of the real
windows that the fakes lack even with the trait's tolerance added, or the reverse. That one test sees a shift,
a lost kind of window and an invented one. Fisher's exact test allows for the number of windows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from reformer.evaluation import traits
from reformer.evaluation.radio import unit_power
from reformer.evaluation.receivers.bank import LONGEST, tune
from reformer.evaluation.receivers.baseband import spread, strongest_stretch
from reformer.quality import VERDICTS

MOST_SAMPLES = 2**17  # of one side
KEPT_WINDOWS = (48, 1000)  # of a side, however long and however short
FEWEST_SAMPLES = 1024  # real ones: fewer show too little of a signal, unless a receiver finds its symbols


class _Bar(NamedTuple):
    tolerances: float  # how many of a trait's tolerances are forgiven
    share: float  # of the windows, that must be missing or invented
    chance: float  # Fisher's p. A class takes some forty tests, each at its most telling value
    heeds_rare: bool  # whether losing a rare kind of window is enough


_BARS = {"poor": _Bar(2, 0.5, 2e-4, False), "doubtful": _Bar(1, 0.2, 2e-3, True)}
# A receiver applies only where the real windows have passed its own test, so less evidence is asked again.
_RECEIVED = {"eye": 15, "constellation": 15, "subcarriers": 15, "symbol clock": 5}  # times the chance
_RARE = 5  # a kind of window that one side has this many times as often is lost, however small its share


class _Loss(NamedTuple):
    what: str
    remedy: str
    codec: str | None = None  # the one that is made for such signals


_CLEANER, _MORE = "longer or cleaner windows", "more windows, or naming the codec"
_WHOLE = "cleaner windows that lie wholly inside the bursts"
_LOSSES = {  # by kind, the most telling first
    "eye": _Loss("the FSK eye differs", _WHOLE, "fsk"),
    "constellation": _Loss("the constellation differs", _CLEANER, "linear"),
    "subcarriers": _Loss("the subcarriers differ", _WHOLE, "ofdm"),
    "pulse widths": _Loss("pulses and gaps differ", "windows that hold several whole pulses"),
    "symbol clock": _Loss(
        "a symbol clock or another rhythm differs", "more windows, or a class for each rate"
    ),
    "level": _Loss("the level differs", "a class for idle air and for each gain setting"),
    "modulation": _Loss("the modulation differs", _MORE),
    "envelope": _Loss("the envelope differs", _MORE),
    "spectrum": _Loss("the spectrum differs", "more windows, or a class for each channel"),
}


@dataclass(frozen=True)
class Check:
    """One measure's medians or shares, or else the quantile at which it fails."""

    measure: str
    kind: str
    real: float
    fake: float
    unit: str
    verdict: str

    def __str__(self) -> str:
        style = {" dB": "z.1f", "": "z.2f"}.get(self.unit, "z.3g")
        return f"{self.measure} {self.fake:{style}}{self.unit}, real {self.real:{style}}"


@dataclass(frozen=True)
class Judgement:
    verdict: str  # good, doubtful or poor
    reason: str  # one line: what is lost, and what to try
    checks: tuple[Check, ...]  # worst first


def judge(real: np.ndarray, fakes: np.ndarray, codec: str | None = None) -> Judgement:
    """Set the fakes of one class against its real windows. Both are complex (N, L), with the same L.

    codec: the one that made the fakes, so that the reason does not advise it.
    """
    real, fakes = np.asarray(real), np.asarray(fakes)
    if real.ndim != 2 or fakes.ndim != 2 or real.shape[1] != fakes.shape[1] or not (real.size and fakes.size):
        raise ValueError(f"need windows (N, L) of one length, not shapes {real.shape} and {fakes.shape}")
    if not (np.isfinite(real).all() and np.isfinite(fakes).all()):
        raise ValueError("the windows hold NaN or infinite values")
    found = [traits.level(spread(real, KEPT_WINDOWS[1]), spread(fakes, KEPT_WINDOWS[1]))]
    real, fakes = _prepared(real), _prepared(fakes)
    found += traits.waveform_traits(real, fakes)
    found += traits.receiver_traits(real, fakes, receivers := tune(real))

    def rank(check: Check) -> tuple[int, int]:
        return VERDICTS.index(check.verdict), list(_LOSSES).index(check.kind)

    checks = tuple(sorted(map(_check, found), key=rank))
    worst = checks[0]
    too_few = real.size < FEWEST_SAMPLES and not (receivers.eye or receivers.constellation)
    if worst.verdict == "good" and too_few:
        reason = f"{real.size} samples with no clear symbols are too few to tell: try more windows"
        return Judgement("doubtful", reason, checks)
    if worst.verdict == "good":
        kinds = list(dict.fromkeys(check.kind for check in checks))
        return Judgement("good", f"as real in {', '.join(kinds[:-1])} and {kinds[-1]}", checks)
    loss = _LOSSES[worst.kind]
    other_codec = f'codec="{loss.codec}", or ' if loss.codec not in (None, codec) else ""
    return Judgement(worst.verdict, f"{loss.what} ({worst}): try {other_codec}{loss.remedy}", checks)


def _prepared(iq: np.ndarray) -> np.ndarray:
    """A bounded number of windows at unit power."""
    iq = spread(iq, int(np.clip(MOST_SAMPLES // iq.shape[1], *KEPT_WINDOWS)))
    return unit_power(strongest_stretch(iq.astype(complex), LONGEST)).astype(np.complex64)


def _check(trait: traits.Trait) -> Check:
    verdict, quantile = "good", 0.5
    tolerance = trait.tolerance * (2 if len(trait.real) == 1 else 1)  # one window shows nothing of the spread
    for name, bar in reversed(_BARS.items()):
        bar = bar._replace(chance=bar.chance * _RECEIVED.get(trait.kind, 1))
        for sign in (1,) if trait.only_rises else (1, -1):
            real, fakes = sign * trait.real, sign * trait.fakes - bar.tolerances * tolerance
            if (where := _excess(fakes, real, bar)) is not None:
                verdict, quantile = name, where if sign > 0 else 1 - where
    if trait.real.dtype == bool:
        return Check(
            trait.measure, trait.kind, float(trait.real.mean()), float(trait.fakes.mean()), "", verdict
        )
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
    if bar.heeds_rare:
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
