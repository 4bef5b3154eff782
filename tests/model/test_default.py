"""The default model: fakes that demodulate, channels that are found and redrawn, and prompts."""

import math

import numpy as np
import pytest
import torch

import reformer
from reformer import Signals, make_dataset, sample_batch, sample_signals
from reformer.channel.receiver import Receiver
from reformer.codecs import linear
from reformer.dsp.phasors import normalised
from reformer.dsp.pulses import MARGIN, Path, Pulse
from reformer.evaluation import radio
from reformer.evaluation.copies import copy_rate
from reformer.evaluation.evm import evm_db, points_of

CARRIER = {"phase": (-math.pi, math.pi), "frequency_offset": (-1e-3, 1e-3)}


def quick(data):
    return reformer.train(data, steps=12, progress=False)


def as_complex(x):
    return torch.complex(x[:, 0], x[:, 1]).numpy()


def evm(iq, name):
    return float(np.median(evm_db(iq, points_of(name))))


@pytest.mark.parametrize("name", ["4ask", "8pam", "16psk", "32qam_cross"])
def test_bundled_fakes_demodulate_at_one_and_four_windows(bundled, name):
    once, four = (
        evm(as_complex(sample_batch(bundled, name, n=8, seed=0, length=n)), name) for n in (1024, 4096)
    )
    assert once < -50
    assert four < once + 3


def test_bundled_ofdm_and_fsk_keep_their_structure(bundled):
    ofdm, fsk = (as_complex(sample_batch(bundled, name, n=40, seed=0)) for name in ("ofdm-256", "2fsk"))
    assert np.median(radio.repeat_strength(ofdm, 512)) > 0.95
    assert abs(abs(fsk) - 1).max() < 0.02
    steps = np.angle(fsk[:, 1:] * fsk[:, :-1].conj()) / (2 * np.pi)
    assert (abs(abs(steps) - 1 / 32) < 2e-3).mean() > 0.999
    changes = [np.flatnonzero(np.diff(np.sign(row))) % 16 for row in steps]
    assert np.mean([(each == each[0]).all() for each in changes]) > 0.85  # all on one symbol clock


@pytest.mark.parametrize(
    ("name", "sps", "rolloff", "channel"),
    [
        ("qpsk", 3.3, 0.25, {}),
        ("16qam", 8, 0.5, {}),
        ("8psk", 2, 0.35, {"multipath": 1}),
        ("bpsk", 5, 0.35, {"frequency_offset": (-0.2, 0.2)}),
    ],
)
def test_ten_noisy_windows_give_the_clean_modulation(name, sps, rolloff, channel):
    data = make_dataset(
        [name], 10, seed=3, snr_db=18, sps=sps, rolloff=rolloff, timing=(0, sps), **(CARRIER | channel)
    )
    model = quick(data)
    pulse = model.tokenizer.parts[0].codec.pulse
    assert (pulse.period, pulse.rolloff) == (pytest.approx(sps, rel=3e-4), pytest.approx(rolloff, abs=0.05))
    assert model.codes == [len(points_of(name))]
    fakes = sample_signals(model, 40, seed=0)
    assert copy_rate(fakes, data) == 0
    if "multipath" not in channel:
        assert evm(fakes.iq, name) == pytest.approx(evm(data.iq, name), abs=0.7)
        assert evm(as_complex(sample_batch(model, 0, n=8, seed=0, snr_db=27)), name) < evm(data.iq, name) - 8


@pytest.mark.parametrize("name", ["8psk", "16qam", "32qam_cross", "64qam"])
def test_short_windows_give_the_whole_constellation(name):
    model = quick(make_dataset([name], 10, window=128, seed=3, snr_db=22, timing=(0, 2), **CARRIER))
    assert model.codes == [len(points_of(name))]


def test_the_edges_of_many_short_windows_are_not_taken_for_a_symbol_rate():
    data = make_dataset(["qpsk"], 200, window=128, sps=8, rolloff=0.2, timing=(0, 8), seed=0, **CARRIER)
    assert linear.periods(normalised(torch.from_numpy(data.iq))) == pytest.approx([8], rel=0.01)


@pytest.mark.parametrize("name", ["8pam", "ook", "4ask", "8qam"])
def test_a_lopsided_constellation_at_one_phase_is_not_taken_for_imbalance(name):
    fakes = sample_signals(quick(make_dataset([name], 12, window=512, seed=0)), 8, seed=0)
    assert evm(fakes.iq, name) < -50


def test_a_class_that_mixes_square_and_smooth_pulses_keeps_both():
    smooth = make_dataset(["qpsk"], 6, seed=0, sps=4).iq
    square = np.exp(0.5j * np.pi * np.random.default_rng(0).integers(4, size=(6, 256))).repeat(4, 1)
    noise = np.random.default_rng(1).normal(size=(12, 1024, 2)).view(complex)[..., 0]
    model = quick(Signals(np.concatenate([smooth, square]) + 0.02 * noise, np.zeros(12, int)))
    assert set(model.tokenizer.codes) == {4}
    assert np.mean(radio.papr_db(sample_signals(model, 100, seed=0).iq) < 2) == pytest.approx(0.5, abs=0.15)


def test_any_signal_keeps_its_spectrum_as_a_waveform(noisy_set, waveform_model):
    fakes = sample_signals(waveform_model, 60, seed=0)
    for label in (0, 1):
        assert waveform_model.quality[fakes.classes[label]].codec == "waveform"
        real, fake = noisy_set.iq[noisy_set.labels == label + 1], fakes.iq[fakes.labels == label]
        assert radio.spectrum_distance_db(fake, real) < 1.5
        assert radio.papr_db(fake).mean() == pytest.approx(radio.papr_db(real).mean(), abs=0.5)
    assert waveform_model.tokenizer.parts[1].codec.cyclic_prefix.fft_size == 128


def test_a_channel_is_pooled_unless_it_tells_classes_apart():
    parts = [
        make_dataset(
            ["qpsk"], 10, window=512, seed=i, snr_db=25, phase=(-3.14, 3.14), frequency_offset=f, iq_gain_db=g
        )
        for i, (f, g) in enumerate([((0, 2e-3), 0), ((0, 2e-3), 0), ((4e-3, 5e-3), 1)])
    ]
    model = quick(Signals(np.concatenate([part.iq for part in parts]), np.repeat([0, 1, 2], 10)))
    first, second, third = (part.pool.samples for part in model.tokenizer.parts)
    assert set(first.frequency.tolist()) == set(second.frequency.tolist())
    assert first.frequency.max() < 2.1e-3 < 3.9e-3 < third.frequency.min()
    fakes = sample_signals(model, 100, seed=0).iq.reshape(3, -1)
    assert 20 * np.log10(fakes.imag.std(1) / fakes.real.std(1)) == pytest.approx([0, 0, 1], abs=0.15)


def test_a_preamble_is_learned_and_random_data_is_not():
    rng = np.random.default_rng(0)
    pulse, symbols = Pulse(4.0, 0.35), 1j ** rng.integers(4, size=(2, 400, 80))
    symbols[0, :, MARGIN : MARGIN + 16] = 1j ** rng.integers(4, size=16)
    iq = pulse.shape(torch.from_numpy(symbols.reshape(800, 80)).cfloat(), Path(torch.zeros(800)), 256)
    model = reformer.train(Signals(iq, np.repeat([0, 1], 400)), steps=250, progress=False)
    fakes = sample_signals(model, 50, seed=0).iq[:, 8:56].reshape(2, 50, -1)
    assert abs(fakes[0].mean(0) - iq[0, 8:56].numpy()).mean() < 0.15
    assert not model.prior.head[1].any()


def test_a_lone_window_is_not_learned_by_heart():
    data = make_dataset(["qpsk"], 1, window=256, seed=0, snr_db=25)
    model = reformer.train(data, steps=40, progress=False)
    assert copy_rate(sample_signals(model, 20, seed=0), data) == 0


def test_clipping_and_the_converters_grid_come_back():
    rng = np.random.default_rng(0)
    time = np.arange(512) + rng.integers(1000, size=(60, 1))
    bursts = 1.6 * (time % 200 < 80) * np.exp(2j * np.pi * (0.07 * time + rng.random((60, 1))))
    pairs = np.stack([bursts.real, bursts.imag], 2) + 0.05 * rng.standard_normal((60, 512, 2))
    data = Signals(np.clip(np.rint(128 * pairs), -128, 127).astype(np.int8), np.zeros(60, int))
    round_again = Receiver.fit(torch.from_numpy(data.iq)).undo(torch.from_numpy(data.iq)).numpy()
    assert np.median(abs(round_again - bursts)[bursts != 0]) < 0.12
    fakes = sample_batch(reformer.train(data, steps=150, progress=False), 0, n=60, seed=0) * 128
    assert fakes.equal(fakes.round()) and (fakes.min(), fakes.max()) == (-128, 127)
    assert (fakes == 127).float().mean() == pytest.approx((data.planar() == 127 / 128).mean(), rel=0.2)


def test_weak_and_strong_bursts_share_one_noise_floor():
    rng = np.random.default_rng(0)
    time, level = np.arange(512) + rng.integers(1000, size=(120, 1)), np.repeat([[0.2], [1]], 60, 0)
    bursts = level * (time % 200 < 80) * np.exp(2j * np.pi * (0.07 * time + rng.random((120, 1))))
    data = Signals(bursts + 0.01 * rng.standard_normal((120, 1024)).view(complex), np.zeros(120, int))
    sizes = abs(sample_signals(reformer.train(data, steps=150, progress=False), 100, seed=0).iq)
    floor, top = np.quantile(sizes, [0.1, 0.95], axis=1)
    assert np.mean((abs(top - 0.2) < 0.05) | (abs(top - 1) < 0.1)) > 0.9
    assert np.median(floor[top > 0.5]) == pytest.approx(np.median(floor[top < 0.5]), rel=0.3)


def test_a_few_clean_fsk_windows_keep_a_flat_envelope():
    fakes = sample_signals(quick(make_dataset(["2fsk"], 10, seed=0, **CARRIER)), 20, seed=0)
    assert abs(fakes.iq).std(1).max() < 1e-3


@pytest.mark.parametrize("snr_db", [0, 12, 20])
@pytest.mark.parametrize("name", ["16psk", "8pam", "2fsk", "ofdm-256"])
def test_the_snr_prompt_is_met(bundled, name, snr_db):
    clean, noisy = (
        as_complex(sample_batch(bundled, name, n=20, seed=0, **o)) for o in ({}, {"snr_db": snr_db})
    )
    signal = clean * ((noisy * clean.conj()).sum(1) / radio.power(clean).sum(1))[:, None]
    assert radio.decibels(radio.power(signal).sum() / radio.power(noisy - signal).sum()) == pytest.approx(
        snr_db, abs=0.7
    )


def test_noise_that_a_waveform_already_has_counts_and_cannot_be_removed(default_model, waveform_model):
    spectra = radio.spectra(
        radio.unit_power(as_complex(sample_batch(waveform_model, "2fsk", n=50, seed=0, snr_db=17)))
    )
    floor = np.roll(spectra.mean(0), spectra.shape[1] // 8)[: spectra.shape[1] // 4].mean()
    assert radio.decibels((1 - floor) / floor) == pytest.approx(17, abs=1)
    for model, name, most in ((waveform_model, "2fsk", 22), (default_model, "16qam", 50)):
        assert 17 < np.median(sample_signals(model, 20, name, seed=0, snr_db=60).snr_db) < most


def test_frequency_and_phase_prompts_are_met(default_model, bundled):
    def carrier(x):
        """Offset and phase from the line in the square of a real modulation."""
        line = np.fft.fft(as_complex(x) ** 2, 1 << 18)
        peak = abs(line).argmax(1)
        return np.fft.fftfreq(1 << 18)[peak] / 2, np.angle(line[np.arange(len(x)), peak]) / 2

    offset, phase = carrier(sample_batch(bundled, "4ask", n=6, seed=0, frequency_offset=-0.01, phase=0.4))
    assert (offset, phase) == (pytest.approx([-0.01] * 6, abs=2e-5), pytest.approx([0.4] * 6, abs=0.03))
    offset, phase = carrier(
        sample_batch(bundled, "4ask", n=40, seed=0, frequency_offset=(0.01, 0.02), phase=(-1, 0))
    )
    assert (offset.min(), offset.max()) == pytest.approx((0.01, 0.02), abs=1e-3)
    assert (phase.min(), phase.max()) == pytest.approx((-1, 0), abs=0.12)
    square = as_complex(sample_batch(default_model, "16qam", n=30, seed=0, frequency_offset=0, phase=0.3))
    assert np.angle(-(square**4).mean()) / 4 == pytest.approx(0.3, abs=0.03)
    fsk = as_complex(sample_batch(default_model, "2fsk", n=60, seed=0, frequency_offset=0.1))
    assert np.angle((fsk[:, 1:] * fsk[:, :-1].conj()).mean()) / (2 * np.pi) == pytest.approx(0.1, abs=3e-3)


@pytest.mark.parametrize("given", [301, 1500])
@pytest.mark.parametrize("name", ["4ask", "8pam", "16psk", "32qam_cross"])
def test_a_continuation_joins_without_a_seam(bundled, name, given):
    real = make_dataset([name], 6, window=given, seed=9, timing=(0, 2), **CARRIER).iq
    joined = as_complex(sample_batch(bundled, name, prefix=real, length=given + 600, seed=0))
    assert np.array_equal(joined[:, :given], real)
    assert (
        evm(joined[:, given - 128 : given + 128], name) < evm(joined[:, given + 200 : given + 456], name) + 3
    )


def test_a_continuation_keeps_a_carrier_that_training_never_saw(bundled):
    real = make_dataset(["32qam_cross"], 3, window=700, seed=9, frequency_offset=0.05).iq
    assert evm(as_complex(sample_batch(bundled, "32qam_cross", prefix=real, seed=0)), "32qam_cross") < -45


def test_each_fakes_snr_is_recorded(bundled):
    fakes = sample_signals(bundled, 12, "4ask", seed=0, snr_db=(12, 35))
    assert -evm_db(fakes.iq, points_of("4ask")) == pytest.approx(fakes.snr_db + 3, abs=1)


def test_one_prefix_has_many_continuations_and_a_waveform_keeps_its_phase(bundled):
    real = make_dataset(["2fsk"], 1, window=500, seed=9, phase=1.0)
    joined = as_complex(sample_batch(bundled, "2fsk", n=5, prefix=real.planar()[0], seed=0))
    assert joined.shape == (5, 1024)
    assert abs(np.diff(joined[:, 490:520])).max() < 0.21
    assert abs(joined[0] - joined[1]).max() > 1


def test_tokens_decode_to_the_windows_that_they_came_from(default_model, noisy_set):
    shuffled = noisy_set[np.random.default_rng(0).permutation(len(noisy_set))]
    tokens = reformer.encode(default_model, shuffled)
    back, symbols = as_complex(reformer.decode(default_model, tokens)), shuffled.labels == 0
    assert tokens.labels.tolist() == shuffled.labels.tolist()
    error = radio.power(back - shuffled.iq)[symbols].mean() / radio.power(shuffled.iq[symbols]).mean()
    assert radio.decibels(error) < -15  # the old noise and the new, each at -20 dB
    tokens.ids[0, 0] = 500
    with pytest.raises(ValueError, match="tokens from 0 to"):
        reformer.decode(default_model, tokens)
