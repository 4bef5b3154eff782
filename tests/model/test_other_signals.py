"""The default model on signals that our synthesiser does not make."""

import numpy as np
import pytest
import torch

import reformer
from reformer import Signals, make_dataset, sample_batch, sample_signals
from reformer.dsp.cyclic_prefix import find_cyclic_prefix
from reformer.evaluation import radio

QPSK = np.exp(0.5j * np.pi * (np.arange(4) + 0.5))


def received(x, snr_db, seed=0):
    """At random phases, with noise."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(*x.shape, 2)).view(complex)[..., 0] / np.sqrt(2)
    x = radio.unit_power(x) * np.exp(2j * np.pi * rng.random((len(x), 1)))
    return Signals(x + noise * 10 ** (-np.reshape(snr_db, (-1, 1)) / 20), np.zeros(len(x), int))


def trained(data, steps=14):
    return reformer.train(data, steps=steps, progress=False)


def fm(count, length):
    audio = np.random.default_rng(1).normal(size=(count, length + 31))
    return np.exp(0.06j * np.array([np.convolve(row, np.hanning(32), "valid") for row in audio]).cumsum(1))


def share_beyond(iq, edge):
    """Of each window's power."""
    spectra = radio.power(np.fft.fft(iq * radio.hann(iq.shape[1])))
    return spectra[:, abs(np.fft.fftfreq(iq.shape[1])) > edge].sum(1) / spectra.sum(1)


@pytest.mark.parametrize("period", [3, 8, 16])
def test_square_pulses_keep_their_constellation_and_their_edges(period):
    x = np.random.default_rng(0).choice(QPSK, (12, 80)).repeat(period, 1)
    model = trained(received(x, 20))
    assert model.codes == [4]
    fakes = radio.unit_power(sample_signals(model, 10, seed=0, snr_db=35).iq)
    assert abs((fakes**4).mean(1)).min() > 0.97


def test_ofdm_that_fills_the_band_has_its_prefix_and_meets_the_snr():
    rng = np.random.default_rng(0)
    carriers = rng.choice(QPSK, (30, 13, 64)) * (abs(np.fft.fftfreq(64, 1 / 64)) <= 26)
    symbols = np.fft.ifft(carriers)
    x = np.concatenate([symbols[..., -16:], symbols], 2).reshape(30, -1)[:, :1024]
    model = trained(received(x, 30))
    fakes = sample_signals(model, 60, seed=0).iq
    assert abs((fakes[:, 64:] * fakes[:, :-64].conj()).mean()) == pytest.approx(0.2, abs=0.025)
    noisy = sample_signals(model, 60, seed=0, snr_db=5).iq
    assert radio.power(noisy).mean() == pytest.approx(1, rel=0.03)
    expected = share_beyond(received(x, 5).iq, 0.45).mean()
    assert share_beyond(noisy, 0.45).mean() == pytest.approx(expected, rel=0.15)


def test_chirps_that_match_by_chance_are_given_no_cyclic_prefix():
    shifts = np.random.default_rng(0).random((20, 4, 1))
    frequencies = ((np.arange(256) / 256 + shifts) % 1 - 0.5).reshape(20, -1) / 2
    assert (
        find_cyclic_prefix(torch.from_numpy(received(np.exp(2j * np.pi * frequencies.cumsum(1)), 20).iq))
        is None
    )


def test_a_band_limited_waveform_does_not_spill():
    x = make_dataset(["qpsk"], 12, sps=4, window=1026, seed=0).iq
    data = received(x.real[:, :-2] + 1j * x.imag[:, 2:], 35)  # offset QPSK
    assert radio.spectrum_distance_db(sample_signals(trained(data, 40), 60, seed=0).iq, data.iq) < 3


def test_gmsk_is_not_taken_for_analogue_fm():
    def kurtosis(iq):
        steps = np.angle(iq[:, 8:] * iq[:, :-8].conj())
        return np.mean(steps**4) / np.mean(steps**2) ** 2

    data = make_dataset(["gmsk"], 12, seed=0, snr_db=20, sps=8, phase=(-3.14, 3.14))
    assert kurtosis(sample_signals(trained(data, 100), 40, seed=0).iq) < kurtosis(data.iq) + 0.5 < 2.3


def test_faint_windows_lend_no_false_carriers():
    x = make_dataset(["bpsk"], 100, sps=8, window=128, seed=0).iq
    model = trained(received(x, np.linspace(-20, 18, 100)))
    lines = abs(np.fft.fft(sample_signals(model, 200, seed=0, snr_db=18).iq ** 2, 4096))
    assert abs(np.fft.fftfreq(4096)[lines.argmax(1)]).max() < 4e-3
    assert np.median(share_beyond(sample_signals(model, 200, seed=0).iq, 0.25)) > 0.15  # but their noise


def test_a_waveform_of_mixed_snr_meets_a_clean_prompt_in_every_fake():
    model = trained(received(fm(60, 512), np.repeat([0, 25], 30)), 150)
    fakes = sample_signals(model, 50, seed=0, snr_db=15)
    noise = 2 * share_beyond(fakes.iq, 0.25)
    assert radio.decibels((1 - noise) / noise) == pytest.approx([15] * 50, abs=2)
    np.testing.assert_allclose(sample_signals(model, 7, seed=0, snr_db=15).iq, fakes.iq[:7], atol=1e-3)


def test_a_continuation_keeps_a_waveforms_noise():
    prefix = received(fm(1, 512), 5).iq
    joined = sample_batch(trained(received(fm(10, 512), 25)), 0, n=20, prefix=prefix, seed=0).numpy()
    added = (joined[:, 0] + 1j * joined[:, 1])[:, 512:]
    assert share_beyond(added, 0.25).mean() == pytest.approx(share_beyond(prefix, 0.25)[0], rel=0.25)
    assert radio.power(added).mean() == pytest.approx(radio.power(prefix).mean(), rel=0.15)


def test_tokens_keep_a_carrier_that_training_never_saw(bundled):
    real = make_dataset(["16psk"], 4, seed=0, frequency_offset=0.03)
    back = reformer.decode(bundled, reformer.encode(bundled, real)).numpy()
    assert abs(back - real.planar())[..., 32:-32].max() < 0.01
