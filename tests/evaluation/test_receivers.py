"""The blind receivers, against what theory gives for signals that they are told nothing about."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from reformer import make_dataset
from reformer.evaluation import radio
from reformer.evaluation.receivers import baseband, pulses
from reformer.evaluation.receivers.bank import Receivers, tune

OFFSETS = {"phase": (0, 6.28), "frequency_offset": (-2e-3, 2e-3), "timing": (0, 8)}


def windows(name, n=8, seed=0, **options):
    return make_dataset([name], n, seed=seed, **OFFSETS | options).iq


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0] / 2**0.5


def noisy(iq, snr_db):
    return radio.unit_power(iq) + 10 ** (-snr_db / 20) * noise(iq.shape)


def shaped(symbols, sps):
    """Rows of symbols through a root-raised-cosine pulse of roll-off 0.2."""
    impulses = np.kron(symbols, np.eye(sps)[0])
    edge = np.clip((abs(np.fft.fftfreq(impulses.shape[1])) * sps - 0.4) / 0.2, 0, 1)
    return np.fft.ifft(np.fft.fft(impulses) * np.cos(np.pi / 2 * edge)) * sps


def drawn(points, shape, seed=0):
    return np.random.default_rng(seed).choice(points, shape)


@settings(max_examples=12)
@given(
    levels=st.sampled_from([2, 4, 8]), shape=st.sampled_from(["fsk", "gfsk", "gmsk"]), sps=st.floats(12, 20)
)
def test_fsk_levels_and_fractional_rates_are_found_and_a_clean_eye_is_open(levels, shape, sps):
    eye = tune(windows(f"{levels}{shape}", sps=sps, snr_db=40)).eye
    assert (eye.levels, 1 / eye.rate) == (levels, pytest.approx(sps, rel=3e-3))
    assert np.median(eye.measure(windows(f"{levels}{shape}", seed=1, sps=sps, snr_db=40))) < 0.12


@pytest.mark.parametrize("jitter", [0.1, 0.2])
def test_the_eye_error_is_the_levels_scatter_in_half_spacings(jitter):
    def fsk(jitter, seed):
        levels = drawn([-3, -1, 1, 3], (8, 100), seed) + jitter * noise((8, 100), seed).real * 2**0.5
        return np.exp(0.08j * np.repeat(levels, 10, 1).cumsum(1))

    eye = tune(fsk(0.02, 0)).eye
    assert np.median(eye.measure(fsk(jitter, 1))) == pytest.approx(jitter, rel=0.12)


def test_idle_patterns_do_not_pass_for_the_clock_and_noise_closes_the_eye():
    symbols = drawn([-3, -1, 1, 3], (8, 102))
    symbols[:3], symbols[3:, :30] = np.resize([3, 3, -3, -3], 102), np.resize([3, -3], 30)
    eye = tune(noisy(np.exp(0.085j * shaped(symbols, 10).real.cumsum(1)), 30)).eye
    assert (eye.levels, 1 / eye.rate) == (4, pytest.approx(10, rel=2e-3))
    analogue = np.exp(0.19j * shaped(noise((8, 102)).real * 2**0.5, 10).real.cumsum(1))
    assert np.median(eye.measure(analogue)) == pytest.approx(0.52, abs=0.08)


@settings(max_examples=16)
@given(
    name=st.sampled_from(["bpsk", "ook", "4ask", "qpsk", "8psk", "16qam", "32qam_cross", "64qam"]),
    sps=st.floats(2, 8),
    snr_db=st.floats(20, 26),
)
def test_the_constellation_is_found_and_evm_is_the_noise_after_the_matched_filter(name, sps, snr_db):
    receiver = tune(windows(name, sps=sps, snr_db=snr_db)).constellation
    assert (receiver.constellation.name, 1 / receiver.rate) == (name, pytest.approx(sps, rel=2e-3))
    evm = np.median(receiver.measure(windows(name, seed=1, sps=sps, snr_db=snr_db)))
    assert evm == pytest.approx(-snr_db - 10 * np.log10(sps), abs=1)


@pytest.mark.parametrize(
    ("name", "window", "sps"), [("16qam", 128, 8), ("8psk", 128, 8), ("256qam", 1024, 4)]
)
def test_sixteen_symbols_a_window_and_the_densest_constellation(name, window, sps):
    receiver = tune(windows(name, window=window, sps=sps, snr_db=30)).constellation
    assert receiver.constellation.name == name
    assert np.median(receiver.measure(windows(name, 30, 1, window=window, sps=sps, snr_db=30))) < -25


@pytest.mark.parametrize("kind", ["offset", "pi/4"])
def test_offset_and_pi_4_qpsk_through_an_echo_and_phase_noise(kind):
    symbols = drawn([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j], (8, 256))
    x = shaped(symbols * np.exp(0.25j * np.pi * np.arange(256) * (kind == "pi/4")), 4)
    x = x.real + 1j * np.roll(x.imag, 2 * (kind == "offset"), 1)
    x = signal.lfilter([1, 0, 0.2j], 1, x) * np.exp(
        1j * (1 + (0.003 + 0.007 * noise(x.shape, 5).real).cumsum(1))
    )
    receiver = tune(noisy(x, 15)).constellation
    assert (receiver.constellation.name, receiver.offset) == ("qpsk", kind == "offset")
    assert np.median(receiver.measure(noisy(x, 15))) == pytest.approx(-21, abs=1)


def ofdm(values, prefix):
    """Rows of symbols on 52 of 64 subcarriers, through an echo, from a start of its own."""
    grid = np.zeros((*values.shape[:2], 64), complex)
    grid[..., np.r_[1:27, 38:64]] = values
    bodies = np.fft.ifft(grid)
    x = np.concatenate([bodies[..., -prefix:], bodies], 2).reshape(len(values), -1)
    x = signal.lfilter([1, 0.15j], 1, x) * np.exp(0.01j * np.arange(x.shape[1]))
    return np.array([row[7 * i :][:1024] for i, row in enumerate(x)])


@pytest.mark.parametrize(("side", "prefix", "snr_db"), [(2, 16, 15), (4, 11, 22), (8, 8, 30)])
def test_ofdm_evm_is_the_noise_on_a_subcarrier(side, prefix, snr_db):
    levels = np.arange(side) - (side - 1) / 2
    real = noisy(ofdm(drawn((levels[:, None] + 1j * levels).ravel(), (8, 16, 52)), prefix), snr_db)
    receiver = tune(real).constellation
    assert (receiver.fft_size, receiver.prefixes) == (64, (prefix,))
    loss = np.median(receiver.measure(real)) + snr_db + 10 * np.log10(64 / 52)
    assert -0.5 < loss < 1.5  # the carrier offset's estimate leaks a little between subcarriers
    gaussian = noisy(ofdm(noise((8, 16, 52)), prefix), snr_db)
    assert np.median(receiver.measure(gaussian)) > -snr_db + 6 and tune(gaussian).constellation is None


def test_ofdm_with_one_symbol_a_window_and_a_constellation_for_each():
    real = make_dataset(["ofdm-256"], 16, seed=0).iq
    receiver = tune(real).constellation
    assert receiver.fft_size == 512 and np.mean(receiver.measure(real) < -50) > 0.4


def test_the_clock_line_is_at_the_symbol_rate_and_matched_noise_has_none():
    real = make_dataset(["256qam"], 16, seed=0, sps=5.5, snr_db=8, **OFFSETS)
    clock = tune(real.iq).clock
    assert 1 / clock.rate == pytest.approx(5.5, rel=1e-3)
    assert np.median(clock.measure(real.iq)) > 12 > 8 > np.median(clock.measure(radio.matched_noise(real).iq))


def keyed(widths, seed):
    runs = drawn(widths, (8, 60), seed)
    return noisy(
        np.array([np.repeat(np.arange(60) % 2, row)[:1024] for row in runs]) * np.exp(0.3j * np.arange(1024)),
        15,
    )


def test_pulse_and_gap_widths():
    real = keyed([40, 120], 0)
    assert np.minimum(*(abs(pulses.runs(real)[:, 2] - width) for width in (40, 120))).max() <= 2
    widths = tune(real).widths
    assert widths.measure(keyed([40, 120], 1)).max() < 0.02
    assert np.median(widths.measure(keyed([60], 1))) == pytest.approx(np.log(60 / 40), abs=0.03)
    assert np.isnan(widths.measure(noise((4, 1024)))).all()


@pytest.mark.parametrize("shape", [(1, 128), (3, 128), (3, 1024), (50, 256)])
def test_nothing_is_found_in_noise_or_analogue_fm(shape):
    narrow = signal.lfilter(*signal.butter(4, 0.1), noise(shape))
    for iq in (noise(shape), noisy(narrow, 30), noisy(np.exp(1j * narrow.real.cumsum(1)), 30)):
        assert tune(iq) == Receivers()


def test_centroid_and_bandwidth_of_a_flat_band_in_noise():
    band = np.fft.ifft(noise((8, 2048), 1) * (abs(np.fft.fftfreq(2048) - 0.2) < 0.05))
    assert baseband.centroid(noisy(band, 10)) == pytest.approx(0.2, abs=0.01)
    assert baseband.occupied_bandwidth(noisy(band, 10)) == pytest.approx(0.1, rel=0.1)
