"""The protocol of the quality benchmark. Each data set maps (windows a class, seed) to Signals."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from torch import nn

from reformer import Signals, make_dataset
from reformer.data.synth import FEW_SHOT_CLASSES
from reformer.evaluation import radio
from reformer.evaluation.sets import only

Maker = Callable[[int, int], Signals]
CLASSIC = ("rotation", "conjugation", "reversal", "time shift")
SHOTS, FAKES, TEST = 10, 1000, 500  # windows a class
CARRIER = {"phase": (-math.pi, math.pi), "frequency_offset": (-1e-3, 1e-3)}
MIXED = [
    f"torchsig:{name}" for name in ("2fsk", "4gfsk", "2msk", "ofdm-64", "ofdm-256", "am-dsb", "am-usb", "fm")
]


def _few_shot(n: int, seed: int, classes: tuple[str, ...] = FEW_SHOT_CLASSES, **channel: object) -> Signals:
    return make_dataset(classes, n, seed=seed, **{"snr_db": 18, "timing": (0, 2), **CARRIER, **channel})


def plain_cnn(classes: int, window: int) -> nn.Module:
    """Five ordinary convolutions with average pooling: weaker than our judge, and more like a user's own."""
    stages = [
        module
        for channels in pairwise((2, 32, 32, 64, 64, 64))
        for module in (
            nn.Conv1d(*channels, 5, padding=2),
            nn.BatchNorm1d(channels[1]),
            nn.ReLU(),
            nn.AvgPool1d(2),
        )
    ]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, classes))


def prefix_correlation(signals: Signals) -> float:
    return float(np.median(radio.repeat_strength(only(signals, ["ofdm-256"]).iq, 512, 64)))


def paper(n: int, seed: int) -> Signals:
    return make_dataset(n=n, seed=seed)


def emitters(n: int, seed: int) -> Signals:
    """Four QPSK transmitters: two carrier offsets, each with two I/Q imbalances."""
    parts = []
    for i, (offset, gain, skew) in enumerate(
        [(f, *iq) for f in (-2e-3, 2e-3) for iq in ((0.8, 0.08), (-0.8, -0.08))]
    ):
        channel = {"frequency_offset": (offset - 2e-4, offset + 2e-4), "iq_gain_db": gain, "iq_skew": skew}
        part = _few_shot(n, 10 * seed + i, ("qpsk",), **channel)
        parts.append(Signals(part.iq, part.labels, [f"emitter {i}"]))
    return Signals.concatenate(parts)


FEW_SHOT: Maker = partial(_few_shot, timing=(0, 1), whole_timing=True)
OTHER_RATES: dict[str, Maker] = {
    f"{sps} samples a symbol, {snr} dB": partial(_few_shot, sps=sps, timing=(0, sps), snr_db=snr)
    for sps in (4, 8, 3.3)
    for snr in (10, 20)
}
HARD: dict[str, Maker] = {
    "multipath": partial(_few_shot, multipath=1),
    "mixed TorchSig classes": partial(_few_shot, classes=MIXED),
    "128-sample windows": partial(_few_shot, window=128),
}
