"""What gives a class away besides its modulation: the receiver's background, the level or the carrier.

A classifier that learns these scores well on the test windows and fails on another day's captures. Each cue
is put before a nearest-neighbour classifier that sees nothing else.
"""

import numpy as np
from scipy import spatial

from reformer.data.signals import Signals
from reformer.evaluation import radio
from reformer.evaluation.receivers.baseband import centroid
from reformer.evaluation.sets import balance, thin

TELLING = 1 / 3  # of the way from chance to 100%
SIGNIFICANT = 3  # standard errors over chance
BLOCK = 64  # samples
IDLE_DB = 8  # a block so far below its window's strongest is idle air
FLOOR_DB = -45  # under the window's power: a lower floor is the signal's own sidelobes, or rounding
# Each cue is blurred by this much, in dB or cycles a sample. Finer differences come from the modulation
# itself: windows at one mean magnitude differ in power by up to a decibel.
RESOLUTION = {"idle air": 0.5, "noise floor": 0.5, "level": 1.0, "carrier offset": 1e-3}
_NEIGHBOURS = 5
_MOST = 300  # windows a class


def shortcuts(train: Signals, test: Signals) -> dict[str, float]:
    """The accuracy on `test` of each cue that gives the class away, learned from `train`."""
    train, test = thin(train, _MOST, 0), thin(test, _MOST, 0)
    found, rng = {}, np.random.default_rng(0)
    for (cue, (known, has)), (asked, can) in zip(
        _cues(train.iq).items(), _cues(test.iq).values(), strict=True
    ):
        can &= np.isin(test.labels, train.labels[has])
        labels, truth = train.labels[has], test.labels[can]
        if len(np.unique(truth)) < 2:
            continue
        count = min(_NEIGHBOURS, int(np.unique(labels, return_counts=True)[1].min()))
        points, probes = (
            part + rng.normal(0, RESOLUTION[cue], part.shape) for part in (known[has], asked[can])
        )
        nearest = spatial.KDTree(points).query(probes, range(1, count + 1))[1]
        votes = np.eye(len(train.classes))[labels[nearest]] * balance(labels)[nearest, None]
        weights, chance = balance(truth), 1 / len(np.unique(truth))
        accuracy = float((votes.sum(1).argmax(1) == truth) @ weights)
        error = (chance * (1 - chance) * weights @ weights) ** 0.5
        if accuracy - chance > max(TELLING * (1 - chance), SIGNIFICANT * error):
            found[cue] = accuracy
    return found


def _cues(iq: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each cue's figures (N, D), and the mask of the windows that have it."""
    x, every = radio.unit_power(iq), np.ones(len(iq), bool)
    block = min(BLOCK, iq.shape[1])
    blocks = iq[:, : iq.shape[1] // block * block].reshape(len(iq), -1, block)
    levels = radio.decibels(radio.power(blocks).mean(2))
    quietest = radio.spectra(blocks[np.arange(len(iq)), levels.argmin(1)])
    bands = np.add.reduceat(quietest, np.arange(0, quietest.shape[1], 8), axis=1)
    floor = np.maximum(radio.decibels(np.quantile(radio.spectra(x), 0.15, axis=1)), FLOOR_DB)
    return {
        "idle air": (radio.decibels(bands), np.ptp(levels, axis=1) > IDLE_DB),
        "noise floor": (floor[:, None], every.copy()),
        "level": (radio.decibels(radio.power(iq).mean(1))[:, None], every.copy()),
        "carrier offset": (centroid(x)[:, None], every.copy()),
    }
