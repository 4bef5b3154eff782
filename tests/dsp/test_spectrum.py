"""Estimators that read a spectrum or an envelope, against known answers."""

import numpy as np
import pytest
import torch

from reformer.dsp import spectrum
from reformer.dsp.envelope import burst_level, envelope_spread
from reformer.dsp.prediction import gaussian_nats, stationary_nats
from tests.radio import QPSK, decibels, fsk, linear, noise, on_air, tensor

PERIODS, SNRS = [1.5, 2, 3.3, 8, 20], [0, 10, 25, 40]


@pytest.mark.parametrize("snr_db", SNRS)
@pytest.mark.parametrize("period", PERIODS)
def test_the_noise_floor_and_the_noise_ratio(period, snr_db):
    x = tensor(on_air(linear(QPSK, 12, period), snr_db))
    assert decibels(spectrum.noise_floor(x).median()) == pytest.approx(-snr_db, abs=2 if period < 2 else 1)
    assert decibels(spectrum.noise_ratio(x).median()) == pytest.approx(
        -snr_db, abs=4 if (period, snr_db) == (1.5, 0) else 2
    )


@pytest.mark.parametrize("length", [128, 1024, 4096])
def test_white_noise_is_all_floor(length):
    assert decibels(spectrum.noise_floor(tensor(noise((40, length)))).mean()) == pytest.approx(0, abs=0.6)


@pytest.mark.parametrize("snr_db", SNRS[1:])
@pytest.mark.parametrize("period", PERIODS[1:])
def test_a_bands_centre_and_width(period, snr_db):
    centred = on_air(linear(QPSK, 12, period), snr_db)
    x = tensor(centred * np.exp(-2j * np.pi * 0.31 * np.arange(1024)))
    centre, error, spread = spectrum.carrier_spread(x)
    assert centre == pytest.approx(-0.31, abs=0.03 / period)
    assert spread < 3 * error < 0.3 / period
    # Of a root-raised cosine with roll-off 0.35, 97% of the power lies within 0.527 symbol rates.
    assert spectrum.occupied_band(tensor(centred)) * period == pytest.approx(0.527, rel=0.12)
    share = 1 / (1 + 10 ** (-snr_db / 10))
    expected = 1 / (share**2 * period * (1 - 0.35 / 4) + 1 - share**2)
    assert spectrum.bandwidth(x).median() == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize("snr_db", SNRS)
def test_the_strongest_tone(snr_db):
    x = 2 * np.exp(1j * (0.7 - 2 * np.pi * 0.1234 * np.arange(512))) + 2 * noise((1, 512)) * 10 ** (
        -snr_db / 20
    )
    frequency, amplitude = spectrum.strongest_tone(tensor(x))
    assert (frequency.item(), amplitude.item()) == (
        pytest.approx(-0.1234, abs=1e-4),
        pytest.approx(2 * np.exp(0.7j), abs=0.3),
    )


def test_smoothing_keeps_a_filters_edge_and_drops_the_ripple():
    shares = torch.where(torch.fft.fftfreq(1024).abs() < 0.25, 1, 1e-4)
    bands = decibels(spectrum.smooth_bands(spectrum.shaped(tensor(noise((6, 1024))), shares)))
    assert abs(bands[:29]).max() < 1.3
    assert bands[36:92].mean() == pytest.approx(-40, abs=0.3) and bands[36:92].std() < 0.6


def test_filters_pass_a_tone_to_its_very_ends_and_stop_another():
    tones = torch.exp(2j * torch.pi * torch.tensor([[0.02], [0.3]]) * torch.arange(500)).cfloat()
    shares = (torch.fft.fftfreq(64).abs() < 0.15).float()
    passed, stopped = spectrum.filtered(tones, shares)
    assert (passed - tones[0]).abs().max() < 0.01 > stopped.abs().max()
    passed, stopped = spectrum.low_passed(tones, 0.1)[:, 30:-30]
    assert (passed - tones[0, 30:-30]).abs().max() < 0.01 > stopped.abs().max()


@pytest.mark.parametrize(("snr_db", "spread"), [(-40, 0.463), (10, 0.21), (30, 0.0223)])
def test_a_carriers_envelope(snr_db, spread):
    assert envelope_spread(tensor(on_air(np.ones((8, 1024)), snr_db))).mean() == pytest.approx(
        spread, rel=0.04
    )


@pytest.mark.parametrize("snr_db", [15, 30])
def test_a_bursts_level(snr_db):
    x = 3 * ((np.arange(1024) % 300 < 60) + noise((4, 1024)) * 10 ** (-snr_db / 20))
    assert burst_level(tensor(x)).tolist() == pytest.approx([3] * 4, rel=0.04)
    assert burst_level(tensor(noise((4, 1024)))).isnan().all()


@pytest.mark.parametrize("pole", [0, 0.9, 0.99j])
def test_gaussian_noise_costs_the_entropy_of_its_innovation(pole):
    x = 0.5 * noise((6, 3000))
    for n in range(1, x.shape[1]):
        x[:, n] += pole * x[:, n - 1]
    assert gaussian_nats(tensor(x[:, 1000:])).mean() == pytest.approx(np.log(np.pi * np.e * 0.25), abs=0.03)
    real = torch.tensor(noise((6, 2000)).real, dtype=torch.float32)
    assert gaussian_nats(real).mean() == pytest.approx(np.log(np.pi * np.e) / 2, abs=0.02)


@pytest.mark.parametrize("snr_db", [10, 25, 40])
def test_a_carrier_costs_only_its_noise_and_fm_less_than_its_spectrum(snr_db):
    x = tensor(on_air(np.ones((20, 128)), snr_db, most_offset=0.2))
    assert stationary_nats(x).mean() == pytest.approx(np.log(np.pi * np.e * 10 ** (-snr_db / 10)), abs=0.1)
    fm = tensor(on_air(fsk(2, 1.7, 4, 8), snr_db + 15))
    assert (stationary_nats(fm) < gaussian_nats(fm) - 0.1).all()
