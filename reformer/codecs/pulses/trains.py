"""Find the pulses of a capture, and the pauses that divide them into bursts."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from reformer.data.captures import Capture
from reformer.dsp.chips import chip_period, read_chips
from reformer.dsp.keying import CLEAR, Keying, joined, keying, runs_of, sliced, two_levels

LONGEST_PULSE = 4096  # samples: anything longer is a burst
SHORT_CHIP = 3  # samples: where pulses and gaps are both shorter, their edges run together
REACH = 4  # times the usual long gap: activity that is closer is sliced at one level
CHIP_REACH = 12  # samples: the same for short chips, of which a preamble may leave several off in a row
BLURS = (0.25, 0.35, 0.45, 0.6)  # samples: how much a receiver may round short chips
STRONGEST = 8  # bursts, that show the chips' period and blur
CLICK = 0.08  # of the usual pulse or gap, whichever is shorter: anything less is a click or a dip
LEAST_PULSES = 4  # in a burst that is weaker than the others: fewer are clicks
WEAK = 0.6  # of the strong pulses' level
LIKE_WIDTH, LIKE_SHARE = 0.2, 0.8  # a weak burst is someone else's unless most widths are near a strong one's
READABLE = 0.09  # the error of short chips, over their amplitude, up to which they are read without mistakes
MESSAGE_PULSES = 8  # a burst with fewer is a sync pulse, or a stray
PAUSE_STEP = 1.5  # between the gaps that are tried as the shortest pause
RECOVERY = 0.4  # of a pulse's width, that an overdriven receiver may add to it
CROWD_WIDTH, CROWD_SHARE = 0.02, 0.15  # a width is common if that share of the pulses is this near
SURELY_SHORTER = 0.8
SAME_DURATION = 0.015


@dataclass(frozen=True)
class Train:
    """The pulses of one capture."""

    capture: Capture
    runs: np.ndarray  # (P, 2) the places of their edges
    clear: np.ndarray  # (P,) whether the pulse is strong enough to be read for sure
    smoothing: int = 1  # samples of the envelope that were averaged
    chip: float = 0.0  # samples, if pulses were read as short chips
    firsts: np.ndarray | None = None  # the first pulse of each burst, and P

    @property
    def widths(self) -> np.ndarray:
        return self.runs[:, 1] - self.runs[:, 0]

    @property
    def rises(self) -> np.ndarray:
        """In the recording's own time."""
        return self.capture.time(self.runs[:, 0])

    @property
    def gaps(self) -> np.ndarray:
        """(P - 1,), with any idle air that was left out."""
        return np.diff(self.rises) - self.widths[:-1]

    @property
    def bursts(self) -> list[slice]:
        assert self.firsts is not None
        return [slice(*pair) for pair in pairwise(self.firsts.tolist())]


def find_train(capture: Capture, ceiling: float) -> Train | None:
    """None unless the capture is keyed. Magnitudes beyond `ceiling` were clipped, and are only guesses."""
    found = keying(np.minimum(abs(capture.samples), ceiling))
    if found is None:
        return None
    strong = sliced(found.envelope, found.low, found.high, found.smoothing // 2)
    if len(strong) < 2 or np.median(np.diff(strong)) > LONGEST_PULSE:
        return None
    gaps = strong[1:, 0] - strong[:-1, 1]
    short = max(np.median(np.diff(strong)), np.median(gaps)) < SHORT_CHIP
    reach = CHIP_REACH if short else REACH * np.quantile(gaps, 0.85)
    active = joined(runs_of(found.envelope > found.low + max(CLEAR * found.noise, found.high / 100)), reach)
    margin = CHIP_REACH // 2 if short else int(min(reach / 2, 4 * found.smoothing + 4))
    spans = [slice(max(start - margin, 0), stop + margin) for start, stop in active.tolist()]
    train = _as_chips(capture, found, spans) if short else _as_runs(capture, found, spans, strong)
    if len(train.runs) < 2:
        return None
    return train if short or found.high < ceiling / 2 else _without_recovery(train)


def _without_recovery(train: Train) -> Train:
    """A receiver that is driven far past its rails stays on them a while, which looks like more of the pulse.

    So scraps that follow a pulse are dropped, and an odd width becomes the common one just below it.
    """
    usual = np.quantile(train.widths, 0.75)
    scrap = (train.widths < RECOVERY * usual) & (np.r_[np.inf, train.gaps] < RECOVERY * usual / 4)
    runs = train.runs[~scrap]
    widths = runs[:, 1] - runs[:, 0]
    ordered = np.sort(widths)
    alike = np.searchsorted(ordered, widths * (1 + CROWD_WIDTH)) - np.searchsorted(
        ordered, widths / (1 + CROWD_WIDTH)
    )
    odd = alike < CROWD_SHARE * len(widths)
    if not odd.all():
        common = np.sort(widths[~odd])
        below = common[(np.searchsorted(common, widths) - 1).clip(0)]
        middle = common[
            (np.searchsorted(common, below / (1 + RECOVERY)) + np.searchsorted(common, below)) // 2
        ]
        runs[:, 1] = np.where(
            odd & (widths > below) & (widths < (1 + RECOVERY) * below), runs[:, 0] + middle, runs[:, 1]
        )
    return replace(train, runs=runs, clear=train.clear[~scrap])


def _as_runs(capture: Capture, found: Keying, spans: list[slice], strong: np.ndarray) -> Train:
    """Each stretch of activity is sliced at its own level."""
    usual_width = min(np.median(np.diff(strong)), np.median(strong[1:, 0] - strong[:-1, 1]))
    shortest = max(found.smoothing // 2, CLICK * usual_width)
    usual, each = np.unique(np.log(np.diff(strong)).round(2)), [np.zeros((0, 2))]
    for span in spans:
        low, high = two_levels(found.envelope[span])
        low = low if high > 2 * low else found.low
        runs = sliced(found.envelope[span], low, high, shortest)
        if high < WEAK * found.high:
            if len(runs) < LEAST_PULSES or (high - low) / 2 < 0.7 * CLEAR * found.noise:
                continue
            if np.mean(abs(np.log(np.diff(runs)) - usual).min(1) < LIKE_WIDTH) < LIKE_SHARE:
                continue
        each.append(runs + span.start)
    runs = np.concatenate(each)
    runs = runs[runs[:, 1] - runs[:, 0] <= LONGEST_PULSE]
    return Train(capture, runs, np.ones(len(runs), bool), found.smoothing)


def _as_chips(capture: Capture, found: Keying, spans: list[slice]) -> Train:
    envelope = abs(capture.samples)
    energy = np.array([np.square(envelope[span]).sum() for span in spans])
    strongest = [spans[i] for i in np.argsort(-energy)[:STRONGEST]]
    period = chip_period([capture.samples[span] for span in strongest])

    def error(blur: float) -> float:
        return sum(read_chips(envelope[span][:512], period, blur, found.low).error for span in strongest)

    blur, runs, clear = min(BLURS, key=error), [], []
    for span in spans:
        chips = read_chips(envelope[span], period, blur, found.low)
        runs.append(chips.runs + span.start)
        clear.append(np.full(len(chips.runs), chips.error < READABLE * chips.amplitude))
    return Train(capture, np.concatenate(runs), np.concatenate(clear), 1, period)


def without_cut_pulses(train: Train) -> tuple[Train, int]:
    """Without those that touch a border of the known samples, and how many of them lay between windows."""
    borders = train.capture.borders
    touched = np.searchsorted(borders, train.runs[:, 1] + 1), np.searchsorted(borders, train.runs[:, 0] - 0.5)
    whole = touched[0] == touched[1]
    inner = ~whole & (touched[1] > 0) & (touched[0] < len(borders))
    return replace(train, runs=train.runs[whole], clear=train.clear[whole]), int(inner.sum())


def in_bursts(trains: list[Train]) -> list[Train]:
    """Divided at their pauses. Captures of a like pace share one length of pause."""
    paces = np.log([np.quantile(np.diff(train.rises), 0.25) for train in trains])
    order, divided = paces.argsort(), list(trains)
    for group in np.split(order, np.flatnonzero(np.diff(paces[order]) > np.log(PAUSE_STEP)) + 1):
        for index, train in zip(group, _at_one_pause([trains[i] for i in group]), strict=True):
            divided[index] = train
    return divided


def _at_one_pause(trains: list[Train]) -> list[Train]:
    """Divided at the shortest pause that leaves bursts of recurring lengths, or else at very long gaps."""
    gaps = np.concatenate([train.gaps for train in trains])
    usual = max(float(np.quantile(gaps, 0.75)), CHIP_REACH / PAUSE_STEP * bool(trains[0].chip))
    pauses = usual * PAUSE_STEP ** np.arange(1, 8)
    tried = [[replace(train, firsts=_firsts(train, pause)) for train in trains] for pause in pauses]
    scores = np.array([_recurring_share(each) for each in tried])
    return tried[int(np.argmax(scores >= 0.8 * scores.max())) if scores.max() > 0.3 else 3]


def _firsts(train: Train, pause: float) -> np.ndarray:
    """A few pulses just ahead of a message are its preamble, and no burst of their own."""
    gaps, rises = train.gaps, train.rises
    firsts = np.r_[0, np.flatnonzero(gaps >= pause) + 1, len(rises)]
    counts, durations = np.diff(firsts), rises[firsts[1:] - 1] - rises[firsts[:-1]]
    follows = (counts[:-1] < MESSAGE_PULSES) & (counts[1:] >= MESSAGE_PULSES)
    follows &= gaps[firsts[1:-1] - 1] < np.minimum(REACH * pause, durations[1:] / REACH)
    between = (counts[:-1] >= MESSAGE_PULSES) & (counts[1:] >= MESSAGE_PULSES)
    if between.any():  # a pause as long as those between messages is one
        follows &= gaps[firsts[1:-1] - 1] < SURELY_SHORTER * gaps[firsts[1:-1] - 1][between].min()
    return firsts[np.r_[True, ~follows, True]]


def _recurring_share(trains: list[Train]) -> float:
    """Of the pulses: those in bursts with as many pulses, or as long, as a fifth of the others."""
    counts = np.concatenate([np.diff(train.firsts) for train in trains])  # type: ignore[type-var]
    durations = np.array([np.ptp(train.runs[burst]) for train in trains for burst in train.bursts])
    messages = np.flatnonzero(counts >= MESSAGE_PULSES)
    alike = []
    for sizes, slack in ((counts[messages], 2 * SAME_DURATION), (durations[messages], SAME_DURATION)):
        ordered = np.sort(sizes)
        above = np.searchsorted(ordered, sizes * (1 + slack), "right")
        alike.append(above - np.searchsorted(ordered, sizes * (1 - slack)) - 1)
    return counts[messages][np.maximum(*alike) >= max(1, len(messages) / 5)].sum() / counts.sum()
