"""`judge`: fresh signals are good, each kind of damage is named, and no finite input breaks it."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer import make_dataset
from reformer.evaluation import radio
from reformer.evaluation.verdict import judge

CHANNEL = {"snr_db": 20, "phase": (0, 6.28), "frequency_offset": (-1e-3, 1e-3), "timing": (0, 8)}


def windows(name, n, seed, window=1024, **changes):
    iq = make_dataset([name], n, window=window, seed=seed, **CHANNEL | changes).iq
    return radio.unit_power(iq)


def noise(n, seed, window=1024):
    return np.random.default_rng(seed).normal(size=(n, 2 * window)).view(complex) / 2**0.5


def failed(judgement):
    return {check.kind for check in judgement.checks if check.verdict != "good"}


@pytest.mark.parametrize("name", ["qpsk", "64qam", "4gfsk", "ofdm-64"])
@pytest.mark.parametrize("n", [1, 3, 40])
def test_fresh_signals_are_good(name, n):
    assert judge(windows(name, n, 0), windows(name, 100, 1)).verdict == "good"


@pytest.mark.parametrize(
    ("name", "kind"), [("16qam", "constellation"), ("2gfsk", "eye"), ("ofdm-64", "modulation")]
)
def test_noise_of_the_same_spectrum_is_poor_from_three_windows(name, kind):
    fakes = radio.matched_noise(make_dataset([name], 100, seed=1, **CHANNEL)).iq
    judgement = judge(windows(name, 3, 0), radio.unit_power(fakes))
    assert judgement.verdict == "poor" and kind in failed(judgement)
    assert "\n" not in judgement.reason and str(judgement.checks[0]) in judgement.reason


@pytest.mark.parametrize(
    ("fakes", "kind"),
    [
        (lambda: 2 * windows("8psk", 100, 1, sps=4), "level"),
        (lambda: windows("8psk", 100, 1, sps=4, snr_db=10), "spectrum"),
        (lambda: windows("8psk", 100, 1, sps=4.2), "symbol clock"),
        (lambda: windows("qpsk", 100, 1, sps=4), "modulation"),  # its points are among 8PSK's
        (lambda: windows("16qam", 100, 1, sps=4), "envelope"),
    ],
)
def test_each_damage_fails_its_own_kind_of_check(fakes, kind):
    judgement = judge(windows("8psk", 10, 0, sps=4), fakes())
    assert judgement.verdict != "good" and kind in failed(judgement)


def test_a_few_samples_are_enough_only_if_they_show_symbols():
    assert judge(windows("qpsk", 3, 0, 128), windows("qpsk", 100, 1, 128)).verdict == "good"
    assert judge(noise(10, 0, 128), noise(100, 1, 128)).verdict == "good"
    assert "too few to tell" in judge(noise(3, 0, 128), noise(100, 1, 128)).reason


def test_the_codec_in_use_is_not_advised():
    real, fakes = windows("2gfsk", 3, 0), noise(50, 0)
    assert 'try codec="fsk"' in judge(real, fakes).reason and "codec" not in judge(real, fakes, "fsk").reason


def test_a_check_holds_both_figures():
    worst = judge(windows("qpsk", 10, 0), 2 * windows("qpsk", 100, 1)).checks[0]
    assert (worst.measure, worst.real, worst.fake) == (
        "power",
        pytest.approx(0, abs=0.01),
        pytest.approx(6.02, abs=0.01),
    )


def test_pulses_of_other_widths_and_missing_pulses_are_poor():
    def keyed(width, n, seed):
        delay = np.random.default_rng(seed).integers(200, size=(n, 1))
        return ((np.arange(1024) + delay) // width % 2) + 0.05 * noise(n, seed)

    real = keyed(50, 5, 0)
    assert judge(real, keyed(50, 50, 1)).verdict == "good"
    assert judge(real, keyed(70, 50, 1)).reason.startswith("pulses and gaps differ (pulse-width error 0.3")
    assert "share of keyed windows 0.00, real 1.00" in judge(real, 0.7 * noise(50, 1)).reason


def test_rare_bursts_among_idle_windows_must_be_kept():
    def mixed(bursts, idle, seed):
        return np.r_[windows("qpsk", bursts, seed, 256), 0.02 * noise(idle, seed, 256)]

    assert judge(mixed(20, 180, 0), mixed(10, 90, 1)).verdict == "good"
    assert judge(mixed(20, 180, 0), 0.02 * noise(100, 1, 256)).verdict != "good"


PIECES = {
    "silence": lambda t, rng: 0 * t,
    "constant": lambda t, rng: 1 + 0 * t,
    "tone": lambda t, rng: np.exp(1j * rng.uniform(-3, 3) * t),
    "real tone": lambda t, rng: np.cos(rng.uniform(0, 3) * t),
    "impulse": lambda t, rng: 1.0 * (t == rng.integers(len(t))),
    "pulses": lambda t, rng: 1.0 * (t // rng.integers(1, 40) % 2),
    "noise": lambda t, rng: rng.normal(size=2 * len(t)).view(complex),
    "clipped": lambda t, rng: np.sign(rng.normal(size=len(t))),
    "fsk": lambda t, rng: np.exp(0.4j * rng.choice([-1, 1], len(t))[t // 4].cumsum()),
    "psk": lambda t, rng: 1j ** rng.integers(4, size=len(t))[t // 3],
    "ofdm": lambda t, rng: windows("ofdm-16", 1, rng.integers(99), len(t), snr_db=None)[0],
}
MIXES = st.lists(st.sampled_from(list(PIECES)), min_size=1, max_size=4)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(
    MIXES,
    MIXES,
    st.sampled_from([1, 2, 15, 16, 63, 64, 65, 128, 333, 1024]),
    st.sampled_from([1e-30, 1, 1e30]),
)
def test_any_finite_input_gets_a_verdict_and_finite_figures(real, fakes, length, scale):
    rng, time = np.random.default_rng(length), np.arange(length)
    real, fakes = (scale * np.array([PIECES[name](time, rng) for name in mix]) for mix in (real, fakes))
    judgement = judge(real, fakes)
    assert np.isfinite([(check.real, check.fake) for check in judgement.checks]).all()
    assert judge(real, fakes) == judgement


def test_windows_that_cannot_be_compared_are_refused():
    for fakes, cause in (
        (np.ones((2, 9)), "one length"),
        (np.ones((0, 8)), "one length"),
        (np.full((1, 8), np.nan), "NaN"),
    ):
        with pytest.raises(ValueError, match=cause):
            judge(np.ones((2, 8)), fakes)


def test_the_verdict_needs_no_torch():
    code = "import sys, reformer.evaluation.verdict; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
