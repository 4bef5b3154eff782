"""Each cue that gives a class away is named, and modulation alone is none."""

import numpy as np
import pytest

from reformer import Signals, make_dataset
from reformer.evaluation import radio
from reformer.evaluation.shortcuts import shortcuts

TIME = np.arange(512)


def two_classes(seed, change):
    """QPSK and 16QAM bursts at one level and SNR, with `change` done to the second."""
    made = make_dataset(["qpsk", "16qam"], 40, window=512, sps=4, seed=seed)
    noise = 0.03 * np.random.default_rng(seed).normal(size=(80, 1024)).view(complex)
    bursts = radio.unit_power(made.iq * (TIME < 300))
    return Signals(np.r_[bursts[:40] + noise[:40], change(bursts[40:], noise[40:])], made.labels)


@pytest.mark.parametrize(
    ("change", "cues"),
    [
        (lambda burst, noise: burst + noise, set()),
        (lambda burst, noise: 2 * (burst + noise), {"level", "idle air"}),
        (lambda burst, noise: burst + 2 * noise, {"noise floor", "idle air"}),
        (lambda burst, noise: burst * np.exp(0.3j * TIME) + noise, {"carrier offset"}),
        (lambda burst, noise: burst + noise + 0.03 * np.exp(2j * TIME), {"idle air"}),
    ],
)
def test_cues_are_named(change, cues):
    found = shortcuts(two_classes(0, change), two_classes(1, change))
    assert set(found) == cues and all(accuracy > 0.75 for accuracy in found.values())
