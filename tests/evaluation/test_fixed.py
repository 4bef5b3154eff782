"""Content that all captures share is found in any modulation, and chance likeness is not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer import Signals, evaluate
from reformer.evaluation.fixed import fixed_content

MODULATORS = {
    "ook": lambda bits: np.repeat(bits, 12),
    "pulse width": lambda bits: np.repeat(np.c_[bits * 0 + 1, bits, bits * 0].ravel(), 4),
    "fsk": lambda bits: np.exp(0.25j * np.repeat(2 * bits - 1, 12).cumsum()),
    "psk": lambda bits: np.convolve(np.repeat(2 * bits - 1, 12), np.hanning(9) / 4, "same"),
}
CODE = np.random.default_rng(1).integers(2, size=48)


def captures(kind, fixed, seed):
    """A window for each entry of `fixed`: a burst of the code or of other bits, with its own channel."""
    rng, iq = np.random.default_rng(seed), np.zeros((len(fixed), 1024), complex)
    for row, same in zip(iq, fixed, strict=True):
        first = rng.integers(400)
        row[first : first + 576] = MODULATORS[kind](CODE if same else rng.integers(2, size=48))
        row *= rng.uniform(0.5, 2) * np.exp(
            1j * (rng.uniform(0, 6) + rng.uniform(-0.3, 0.3) * np.arange(1024))
        )
    return iq + 0.05 * rng.normal(size=(len(iq), 2048)).view(complex)


@settings(max_examples=16)
@given(kind=st.sampled_from(list(MODULATORS)), count=st.sampled_from([3, 10, 80]), seed=st.integers(1, 99))
def test_a_fixed_code_is_found_and_random_codes_are_not(kind, count, seed):
    found = fixed_content(captures(kind, [True] * count, seed))
    repeated = found.repeated_by(captures(kind, np.arange(40) < 20, 100))
    assert repeated[:20].mean() >= 0.9 and repeated[20:].mean() <= 0.1
    assert fixed_content(captures(kind, [False] * count, seed)) is None


def test_one_window_of_each_recording_is_enough_and_one_recording_is_not():
    recording = np.arange(24) // 4
    assert fixed_content(captures("fsk", np.arange(24) % 4 == 0, 1), recording).samples > 100
    assert fixed_content(captures("fsk", recording == 0, 1), recording) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row", [np.zeros(512), np.ones(512), np.arange(512) // 8 % 2, np.ones(8)])
def test_silence_a_carrier_and_a_square_wave_are_no_content(row):
    assert fixed_content(np.tile(row + 0j, (5, 1))) is None


def test_the_report_gives_the_share_of_fakes_that_repeat_it():
    real = Signals(captures("ook", [True] * 10, 1), ["remote"] * 10)
    report = evaluate(real, Signals(captures("ook", np.arange(20) < 12, 2), ["remote"] * 20), steps=1)
    assert (report.fixed_share, report.held_out.fixed_share, report.noise.fixed_share) == pytest.approx(
        (0.6, 1, 0), abs=0.06
    )
    assert "fixed content, which the copy rate does not count: remote" in str(report)
    assert report.pulse_width_error < 0.05 < report.noise.pulse_width_error
