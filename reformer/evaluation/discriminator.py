"""Tell real windows from others. Two critics try, and the better one counts.

One is a CNN on the samples. The other reads statistics that a CNN is slow to learn: the levels of noise floor
and clipping, the spectrum in decibels, long repeats and the window's edges.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from reformer.data.signals import Signals
from reformer.data.split import split
from reformer.evaluation import radio
from reformer.evaluation.classifier import fit, optimise, seeded
from reformer.evaluation.sets import relabel
from reformer.ranks import Device

STEPS = 400
FEWEST = 4  # windows of a class, on each side, both for training and for the test
_MOST = 500
_TEST_SHARE = 0.35
_QUANTILES = (0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1)


class Discrimination(NamedTuple):
    """Accuracy on held-out windows, where 0.5 is chance. Classes with too few windows are left out."""

    accuracy: float
    per_class: dict[str, float]


def discriminate(
    real: Signals, fakes: Signals, *, steps: int = STEPS, seed: int = 0, device: Device = None
) -> Discrimination:
    """Train on part of each set and test on the rest, with as many real windows as fakes in each class."""
    rng = np.random.default_rng(seed)
    sides = [split(part, _TEST_SHARE, seed) for part in (real, relabel(fakes, real.classes))]
    picked: list[list[np.ndarray]] = [[], []]  # for training and for the test: (2, N, L) for each class
    names = []
    for label, name in enumerate(real.classes):
        pairs = [[part.iq[part.labels == label] for part in pair] for pair in zip(*sides, strict=True)]
        sizes = [min(_MOST, *map(len, pair)) for pair in pairs]
        if min(sizes) >= FEWEST:
            names.append(name)
            for into, pair, size in zip(picked, pairs, sizes, strict=True):
                into.append(np.stack([iq[rng.permutation(len(iq))[:size]] for iq in pair]))
    if not names:
        return Discrimination(math.nan, {})

    train, test = (_as_signals(part) for part in picked)
    statistics = [
        _standard_statistics(a, b, i, len(names)) for i, (a, b) in enumerate(zip(*picked, strict=True))
    ]
    x_train, x_test = (torch.cat(part) for part in zip(*statistics, strict=True))
    verdicts = [
        fit(train, steps=steps, seed=seed, device=device).correct(test),
        _predict(x_train, torch.from_numpy(train.labels), x_test, steps, seed) == test.labels,
    ]
    ends = np.cumsum([2 * part.shape[1] for part in picked[1]])[:-1]
    best = max(([float(part.mean()) for part in np.split(right, ends)] for right in verdicts), key=sum)
    return Discrimination(float(np.mean(best)), dict(zip(names, best, strict=True)))


def _as_signals(classes: list[np.ndarray]) -> Signals:
    iq = np.concatenate([side for pair in classes for side in pair])
    return Signals(
        iq, np.concatenate([np.repeat([0, 1], pair.shape[1]) for pair in classes]), ["real", "fake"]
    )


def _standard_statistics(train: np.ndarray, test: np.ndarray, label: int, classes: int) -> list[Tensor]:
    """One class's statistics on the scale of its training windows, with the class in one-hot columns."""
    repeat = radio.find_repeat(train[0])
    level = np.float32(max(np.sqrt(radio.power(train[0]).mean()), 1e-30))
    tables = [_statistics(np.concatenate(part) / level, repeat) for part in (train, test)]
    centre, spread = np.median(tables[0], axis=0), tables[0].std(0) + 1e-3
    one_hot = 3.0 * (np.arange(classes) == label)
    rows = [
        np.c_[np.arcsinh((table - centre) / spread), np.tile(one_hot, (len(table), 1))] for table in tables
    ]
    return [torch.from_numpy(part).float() for part in rows]


def _statistics(iq: np.ndarray, repeat: tuple[int, int]) -> np.ndarray:
    def log(values: np.ndarray) -> np.ndarray:
        return np.log(values + 1e-9)

    def quantiles(values: np.ndarray) -> np.ndarray:
        return np.sort(values)[:, np.round(np.multiply(_QUANTILES, values.shape[1] - 1)).astype(int)]

    power, block = radio.power(iq), min(32, iq.shape[1])
    blocks = power[:, : iq.shape[1] // block * block].reshape(len(iq), -1, block).mean(2)
    spectra = radio.spectra(iq)
    columns = [
        log(quantiles(blocks)),
        log(quantiles(spectra)),
        log(np.add.reduceat(spectra, np.arange(0, spectra.shape[1], 4), axis=1)),
        log(power[:, [0, -1]] / (power.mean(1, keepdims=True) + 1e-30)),
        log(radio.power(iq.mean(1, keepdims=True))),
        radio.cumulants(iq),
        radio.repeat_strength(iq, *repeat)[:, None],
    ]
    for magnitude in (
        abs(iq),
        np.maximum(abs(iq.real), abs(iq.imag)),
    ):  # amplifiers and converters clip these
        levels = quantiles(magnitude)
        columns += [log(levels), np.log(1e-5 + 1 - levels[:, -5:-1] / (levels[:, -1:] + 1e-30))]
    return np.hstack(columns)


def _predict(train: Tensor, labels: Tensor, test: Tensor, steps: int, seed: int) -> np.ndarray:
    def draw() -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(train), (128,))
        return train[rows], labels[rows]

    with seeded(seed):
        network = nn.Sequential(nn.Linear(train.shape[1], 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 2))
        optimise(network, draw, 2 * steps)
    return network(test).argmax(1).numpy()
