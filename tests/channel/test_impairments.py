"""Each impairment against its definition, and against vectors from GNU Radio's block for it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import j0

from reformer.channel.activity import cleaned, measure_activity, within
from reformer.channel.prompt import Prompt
from reformer.channel.propagation import convolved, propagate, source_length
from reformer.dsp.phasors import moment
from reformer.dsp.resample import resample
from tests.radio import decibels, noise, tensor

GNU_RADIO = np.load(Path(__file__).with_name("gnuradio_vectors.npz"))


def through(x, length=None, **options):
    prompt, numbers = Prompt.of(**options), torch.arange(len(x))
    return propagate(tensor(x), prompt, prompt.draw(numbers, numbers), numbers, length or x.shape[1]).numpy()


def correlation(x, lags):
    return np.array([np.mean(x[:, lag:] * x[:, : x.shape[1] - lag].conj()) for lag in lags])


@settings(max_examples=40)
@given(st.just(1.0) | st.floats(0.05, 6), st.floats(-1e5, 1e5), st.floats(-0.39, 0.39), st.integers(200, 700))
def test_resampling_reads_a_tone_at_the_new_times(step, ppm, share, length):
    frequency, count = share / max(step, 1), source_length(Prompt.of(clock_ppm=ppm), length, step)
    x = tensor(np.exp(2j * np.pi * frequency * np.arange(count))[None])
    y = resample(x, length, step, torch.tensor([1e-6 * ppm], dtype=torch.float64))[0].numpy()
    times = np.arange(length) * step * (1 + 1e-6 * ppm)
    assert abs(y - np.exp(2j * np.pi * frequency * times)).max() < (0.01 if count > 64 and step < 2 else 0.15)


def test_a_lower_rate_does_not_alias():
    x = tensor(np.exp(2j * np.pi * 0.27 * np.arange(2000))[None])
    assert resample(x, 1000, 2).abs().max() < 0.02


def test_clock_error_is_gnu_radios():
    y = through(GNU_RADIO["sent"][None, 3:], 1000, clock_ppm=GNU_RADIO["clock_ppm"])  # its taps delay by 3
    assert np.std((y[0] - GNU_RADIO["fast"][:1000])[10:]) < 3e-3


def test_another_rate_is_gnu_radios():
    y = resample(tensor(GNU_RADIO["sent"][None]), 2900, 1 / 3)[0, 47::2].numpy()  # its filter's delay
    assert np.std((y - GNU_RADIO["three_halves"][: len(y)])[50:]) < 3e-3


def test_echoes_are_gnu_radios_filter():
    y = convolved(tensor(GNU_RADIO["sent"][None]), tensor(GNU_RADIO["taps"][None, None]))[0, 0]
    np.testing.assert_allclose(y[3:], GNU_RADIO["echoed"][3:], atol=1e-5)


@pytest.mark.parametrize("count", [1, 32, 33, 200])
def test_filters_of_any_length_convolve(count):
    x, taps = noise((1, 300)), noise((1, 2, count))
    expected = [np.convolve(x[0], each, "valid") for each in taps[0]]
    np.testing.assert_allclose(convolved(tensor(x), tensor(taps))[0, :, count - 1 :], expected, atol=1e-4)


@pytest.mark.parametrize("doppler", [None, 1e-3])
def test_echoes_fall_by_e_in_the_delay_spread(doppler):
    impulses = np.eye(1, 64, 30).repeat(3000, 0)
    taps = through(impulses, multipath=2, doppler=doppler)[:, 30:40]
    assert np.mean(abs(taps) ** 2, 0).sum() == pytest.approx(1, abs=0.04)
    powers = np.mean(abs(taps if doppler else taps / taps[:, :1]) ** 2, 0)
    assert powers / powers[0] == pytest.approx(np.exp(-np.arange(10) / 2), rel=0.1)
    assert abs(np.mean(taps[:, 0] * taps[:, 1].conj())) < 0.03


def test_fading_is_rayleigh_with_clarkes_spectrum_as_in_gnu_radio():
    doppler, lags, levels = (GNU_RADIO[name] for name in ("doppler", "lags", "levels"))
    gains = through(np.ones((200, 4000)), doppler=doppler)
    for expected in (j0(2 * np.pi * doppler * lags), GNU_RADIO["fading_correlation"]):
        assert correlation(gains, lags) == pytest.approx(expected, abs=0.04)
    for expected in (1 - np.exp(-levels), GNU_RADIO["fading_below"]):
        assert (abs(gains.reshape(-1, 1)) ** 2 < levels).mean(0) == pytest.approx(expected, rel=0.08)
    density = abs(np.fft.fft(gains * np.hanning(4000))) ** 2
    assert density[:, abs(np.fft.fftfreq(4000)) > 1.2 * doppler].sum() < 1e-4 * density.sum()


def test_phase_noise_is_a_random_walk_as_in_gnu_radio():
    step, lags = GNU_RADIO["phase_noise"], GNU_RADIO["lags"]
    y = through(np.ones((100, 4000)), phase_noise=step)
    assert abs(y) == pytest.approx(1, abs=1e-5)
    assert np.angle(y[:, 1:] / y[:, :-1]).std() == pytest.approx(step, rel=0.01)
    for expected in (np.exp(-(step**2) * lags / 2), GNU_RADIO["walk_correlation"]):
        assert correlation(y, lags).real == pytest.approx(expected, abs=0.005)


def test_each_row_has_its_own_amount_whatever_its_batch():
    x = noise((40, 300))
    options = {"multipath": (0, 3), "doppler": (0, 0.01), "clock_ppm": (-900, 900), "phase_noise": (0, 0.1)}
    np.testing.assert_allclose(through(x, 290, **options)[:3], through(x[:3], 290, **options), atol=1e-4)


@pytest.mark.parametrize("snr_db", [10, 20, 35])
@pytest.mark.parametrize("duty", [0.1, 0.5, 1])
def test_power_while_on_and_noise_are_found_blind_and_the_noise_is_taken_off(duty, snr_db):
    time = np.arange(2048)
    sent = (time % 1000 < 1000 * duty) * np.exp(0.4j * time) * np.ones((20, 1))
    x = tensor(sent + noise(sent.shape) * 10 ** (-snr_db / 20))
    activity = measure_activity(x)
    assert decibels(activity.noise.mean()) == pytest.approx(-snr_db, abs=0.6)
    assert decibels((moment(x, 2, activity.on) - activity.noise).mean()) == pytest.approx(0, abs=0.3)
    assert decibels(np.mean(abs(cleaned(x, activity).numpy() - sent) ** 2)) < -snr_db - 3


def test_spans_become_a_mask():
    spans = torch.tensor([[[1, 3], [0, 0], [3, 4]], [[5, 5], [4, 5], [0, 0]]])
    assert within(spans, 5, spans.device).int().tolist() == [[0, 1, 1, 1, 0], [0, 0, 0, 0, 1]]
