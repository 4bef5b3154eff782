"""FSK, offset and rotated modulations, short windows, and the impairments of real transmitters."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import reformer
from reformer import sample_batch, sample_signals
from reformer.channel.state import Channel
from reformer.codecs.base import Setup
from reformer.codecs.fsk import fit as fit_fsk
from reformer.codecs.symbols.residual import locked
from reformer.dsp.carrier import offset_carrier
from reformer.evaluation import radio
from reformer.evaluation.receivers.bank import tune
from tests.radio import QPSK, fsk, linear, noise, on_air, one_class, pulse_train, qam, tensor


def fitted(x):
    model = reformer.train(one_class(x), steps=4, progress=False)
    return model, model.tokenizer.parts[0], sample_signals(model, 60, seed=0).iq


def as_complex(x):
    return torch.complex(x[:, 0], x[:, 1]).numpy()


@pytest.mark.parametrize(
    ("levels", "index", "period", "bt", "snr_db"),
    [(2, 0.5, 4, 0.3, 15), (2, 2.4, 12.5, None, 20), (4, 0.27, 7.3, 0.6, 22), (8, 0.2, 10, None, 30)],
)
def test_fsk_is_found_and_its_eye_is_as_open_as_the_real_one(levels, index, period, bt, snr_db):
    x = on_air(fsk(levels, index, 8, period, bt=bt), snr_db, most_offset=2e-3)
    model, part, fakes = fitted(x)
    assert (part.codec.kind, model.codes) == ("fsk", [levels])
    assert (part.codec.pulse.period, part.codec.index) == (
        pytest.approx(period, rel=3e-4),
        pytest.approx(index, rel=0.02),
    )
    eye = tune(x).eye
    assert np.median(eye.measure(fakes)) == pytest.approx(np.median(eye.measure(x)), rel=0.2)
    assert radio.spectrum_distance_db(fakes, x) < 1
    back = as_complex(reformer.decode(model, reformer.encode(model, one_class(x))))
    assert radio.decibels(np.median(radio.power(back - x)[:, 64:-64].mean(1))) < 4 - snr_db  # two noises


def test_fsk_keeps_a_receivers_filter():
    x = signal.lfilter(signal.firwin(81, 0.3, window=("kaiser", 7)), 1, on_air(fsk(4, 0.3, 8, 10, 1124), 20))
    _, part, fakes = fitted(x[:, 100:])
    assert part.codec.kind == "fsk"
    assert radio.spectrum_distance_db(fakes, x[:, 100:]) < 3


def test_fsk_goes_on_from_a_prefix_and_meets_its_prompts():
    model = fitted(on_air(fsk(2, 0.5, 6, 8, bt=0.5), 35))[0]
    prefix = on_air(fsk(2, 0.5, 4, 8, 700, seed=1, bt=0.5), 35)
    joined = as_complex(sample_batch(model, 0, prefix=prefix, length=3000, seed=0))
    assert abs(np.angle(joined[:, 681:720] * joined[:, 680:719].conj())).max() < np.pi / 16 + 0.12
    assert abs(abs(joined) - 1).max() < 0.1
    moved = as_complex(sample_batch(model, 0, n=20, seed=0, frequency_offset=0.2, snr_db=10))
    assert np.angle((moved[:, 1:] * moved[:, :-1].conj()).mean()) / (2 * np.pi) == pytest.approx(
        0.2, abs=2e-3
    )
    assert radio.decibels(radio.spectra(moved)[:, :20].mean()) == pytest.approx(-10.4, abs=0.5)


@pytest.mark.parametrize(
    ("points", "style"),
    [
        (QPSK, {"offset": True}),
        (qam(4), {"offset": True}),
        (QPSK, {"rotation": 1 / 8}),
        (QPSK[::2], {"rotation": 1 / 4}),
    ],
    ids=["offset QPSK", "offset 16-QAM", "pi/4-QPSK", "pi/2-BPSK"],
)
def test_offset_and_rotated_modulations(points, style):
    x = on_air(linear(points, 8, 4.6, **style), 22, most_offset=1e-3)
    model, part, fakes = fitted(x)
    assert (part.codec.kind, model.codes) == ("linear", [len(points)])
    assert radio.papr_db(fakes).mean() == pytest.approx(radio.papr_db(x).mean(), abs=0.3)
    assert radio.spectrum_distance_db(fakes, x) < 0.7
    back = as_complex(reformer.decode(model, reformer.encode(model, one_class(x))))
    assert radio.decibels(radio.power(back - x)[:, 64:-64].mean()) < -18.5


def test_distorted_square_fsk_is_not_taken_for_a_multiple_of_its_rate():
    x = on_air(fsk(2, 2.0, 8, 20), 35) * np.exp(2j * np.pi * 0.2 * np.arange(1024))
    clipped = tensor(x.real.clip(-0.7, 0.7) + 1j * x.imag.clip(-0.7, 0.7))
    assert fit_fsk(clipped, Setup(torch.Generator().manual_seed(0)))[0].pulse.period == 20


@pytest.mark.parametrize(("length", "snr_db"), [(128, 25), (256, 8)])
def test_an_offset_modulations_carrier_is_found_in_few_symbols(length, snr_db):
    x = tensor(on_air(linear(QPSK, 100, 4, length, offset=True), snr_db))
    assert (offset_carrier(x, 4, 0.033)[0].abs() < 0.5 / length).float().mean() > 0.95


@settings(deadline=None, derandomize=True)
@given(st.lists(st.floats(-8, 3), min_size=1, max_size=6))
def test_half_the_windows_or_more_count_as_locked(log_noises):
    x = tensor(on_air(linear(QPSK, len(log_noises), 4, 256), 25))
    channel = Channel.ideal(len(x), noise=10 ** torch.tensor(log_noises))
    assert 2 * locked(x, channel).sum() >= len(x)


def test_a_keyed_carrier_that_stays_off_in_some_windows_has_a_finite_channel():
    x = on_air(linear(np.array([0, 1]), 8, 8), 25)
    codec = fitted(x)[1].codec
    x[:3] = 0.05 * noise((3, 1024))
    nothing = replace(codec.constellation, weights=(codec.constellation.codes.abs() < 0.2) + 1e-30)
    found = replace(codec, constellation=nothing).surroundings(tensor(x[:3]))
    assert all(values.isfinite().all() for values in vars(found.pool.samples).values())


@pytest.mark.parametrize("given", [64, 256])
def test_a_short_prefix_on_a_new_carrier_keeps_that_carrier_and_its_noise(given):
    model = fitted(on_air(fsk(4, 0.8, 6, 13.7), 25))[0]
    prefix = on_air(fsk(4, 0.8, 12, 13.7, given, seed=1), 25) * np.exp(2j * np.pi * 0.15 * np.arange(given))
    added = as_complex(sample_batch(model, 0, prefix=prefix, length=given + 1024, seed=0))[:, given:]
    assert np.angle((added[:, 1:] * added[:, :-1].conj()).sum(1)) / (2 * np.pi) == pytest.approx(
        0.15, abs=0.07
    )
    assert radio.decibels(radio.spectra(added)[:, :16].mean(1)) == pytest.approx(-25, abs=4)


def test_a_constellation_that_no_table_has():
    star = np.concatenate([QPSK[0] ** np.arange(8), 2.2 * QPSK[0] ** (np.arange(8) + 0.5)])[::2]
    model, part, _ = fitted(on_air(linear(star, 8, 4), 25))
    assert model.codes == [8]
    sizes = part.codec.constellation.codes.abs()
    assert sizes.max() / sizes.min() == pytest.approx(2.2, rel=0.02)


@pytest.mark.parametrize(
    "points", [QPSK, QPSK[0] ** np.arange(8), np.array([-3, -1, 1, 3.0]), qam(4), qam(8)], ids=len
)
def test_three_windows_of_sixteen_symbols_under_fading_and_mixed_snrs(points):
    x = linear(points + 0j, 3, 8, 130, seed=2)
    echoes = 0.5 * noise((3, 2), 5)
    model, part, _ = fitted(
        on_air(x[:, 2:] + echoes[:, :1] * x[:, 1:-1] + echoes[:, 1:] * x[:, :-2], [22, 30, 40], 0, 1e-3)
    )
    assert (model.codes, part.codec.pulse.period) == ([len(points)], pytest.approx(8, rel=2e-3))


def test_a_pulse_that_has_been_through_its_matched_filter():
    matched = pulse_train(np.eye(60)[22:23], 4, 81)[0] / 4
    x = np.array([np.convolve(row, matched, "valid") for row in linear(qam(4), 8, 4, 1104)])
    model, _, fakes = fitted(x := on_air(x, 28))
    assert model.codes == [16]
    assert radio.spectrum_distance_db(fakes, x) < 0.7


@pytest.fixture(scope="module")
def impaired():
    rng, time = np.random.default_rng(0), np.arange(2048)
    x = linear(qam(4), 12, 4, 2048, clock=rng.uniform(-3e-4, 3e-4, 12))
    x = x / (1 + 0.1 * abs(x) ** 4) ** 0.25
    phase = (
        rng.normal(0, 0.005, x.shape).cumsum(1)
        + np.pi * rng.uniform(-6e-7, 6e-7, (12, 1)) * (time - 1024) ** 2
    )
    return on_air(x * np.exp(1j * phase), 26)


def test_a_transmitters_impairments_stay_out_of_the_codebook_and_come_back_in_fakes(impaired):
    model, part, fakes = fitted(impaired)
    drawn = part.pool.samples
    assert model.codes == [16]
    assert drawn.phase_noise.median() == pytest.approx(0.005, rel=0.3)
    assert drawn.compression.median() == pytest.approx(0.1, rel=0.25)
    assert drawn.clock.std() == pytest.approx(3e-4 / 3**0.5, rel=0.35)
    assert drawn.drift.std() == pytest.approx(6e-7 / 3**0.5, rel=0.4)
    assert len(drawn.clock.unique()) > 400  # a spread, from twelve windows
    assert radio.papr_db(fakes).mean() == pytest.approx(radio.papr_db(impaired).mean(), abs=0.25)
    assert sample_batch(model, 0, length=200_000)[..., -500:].square().mean() == pytest.approx(0.5, rel=0.3)


def test_the_channels_walks_have_their_stated_sizes():
    steps = {"phase_noise": torch.full((200,), 0.02), "amplitude_noise": torch.full((200,), 0.003)}
    y = Channel.ideal(200, **steps).wandering(torch.ones(200, 1000, dtype=torch.complex64), torch.arange(200))
    assert (y[:, 1:] * y[:, :-1].conj()).angle().std() == pytest.approx(0.02, rel=0.01)
    assert y.abs().diff().std() == pytest.approx(0.003, rel=0.01)
    y = Channel.ideal(1, drift=torch.tensor([1e-6])).wandering(
        torch.ones(1, 1000, dtype=torch.complex64), torch.arange(1)
    )
    assert (y[0, -1] * y[0, -2].conj()).angle() / (2 * np.pi) == pytest.approx(1e-3, rel=0.01)
