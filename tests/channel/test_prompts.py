"""Prompts, `channel` and `sample_rate` through the calls that users make, and the SNR that fakes record."""

import copy
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from scipy import signal

import reformer
from reformer import FakeDataset, Signals, make_dataset, sample_batch, sample_signals
from reformer.channel.activity import Activity
from reformer.channel.background import Background
from reformer.channel.prompt import Prompt
from reformer.channel.receiver import Receiver
from reformer.channel.snr import at_snr, measure_snr
from reformer.channel.state import Channel
from reformer.codecs.tokenizer import Tokenizer
from reformer.evaluation.evm import evm_db, points_of
from reformer.sampling.impair import impaired
from tests.radio import QPSK, decibels, linear, noise, on_air, one_class, tensor

PATH = {"multipath": (0, 2), "doppler": 1e-4, "clock_ppm": (-50, 50), "phase_noise": 0.005}


def power(x):
    return np.mean(abs(x) ** 2, -1)


def snr_beside(x, clean):
    part = clean * (np.sum(x * clean.conj(), 1) / np.sum(abs(clean) ** 2, 1))[:, None]
    return decibels(power(part) / power(x - part))


@pytest.fixture(params=["fakes", "make_dataset"])
def make(request, default_model):
    """Noise-free 2FSK, with the same symbols whatever the prompt."""
    if request.param == "fakes":
        return lambda n, **o: sample_signals(default_model, n, "2fsk", seed=0, channel="none", **o)
    return lambda n, **o: make_dataset(["2fsk"], n, window=512, seed=0, **o)


def test_clock_ppm_reads_the_signal_faster(make):
    plain, fast = make(1).iq[0], make(1, clock_ppm=20_000).iq[0]
    fine = signal.resample_poly(plain, 50, 1)
    assert snr_beside(fast[None, 20:480], fine[None, 51 * np.arange(20, 480)]) > 30


def test_phase_noise_and_doppler_multiply_the_signal(make):
    plain = make(60).iq
    walk, fade = (make(60, **options).iq / plain for options in ({"phase_noise": 0.02}, {"doppler": 0.01}))
    assert np.angle(walk[:, 1:] / walk[:, :-1]).std() == pytest.approx(0.02, rel=0.03)
    fade /= np.sqrt(power(fade))[:, None]
    assert abs(np.mean(fade[:, 38:] * fade[:, :-38].conj())) < 0.1  # J0's first zero
    assert abs(np.mean(fade[:, 10:] * fade[:, :-10].conj())) == pytest.approx(0.9, abs=0.04)


def test_multipath_is_a_causal_filter_on_a_fake(default_model):
    plain, echoed = (
        sample_signals(default_model, 1, "ofdm-64", seed=0, channel="none", multipath=m).iq[0] for m in (0, 1)
    )
    past = np.lib.stride_tricks.sliding_window_view(plain, 9)
    assert np.linalg.lstsq(past, echoed[8:])[1] < 1e-6
    assert snr_beside(echoed[None], plain[None]) < 25


def test_a_sweep_is_even_and_true_under_any_path(make):
    swept = make(40, snr_db=range(-20, 20, 2), **PATH)
    assert swept.snr_db.tolist() == [*range(-20, 20, 2)] * 2
    errors = snr_beside(swept.iq, make(40, **PATH).iq) - swept.snr_db
    assert abs(errors[swept.snr_db >= 0]).max() < 1


def test_as_sent_there_is_no_noise_offset_or_gain(default_model):
    sent = sample_signals(default_model, 20, "16qam", seed=0, channel="none")
    assert np.median(evm_db(sent.iq, points_of("16qam"))) < -35
    assert power(sent.iq).mean() == pytest.approx(1, abs=0.05)
    assert set(sent.frequency_offset) == {0} and set(sent.snr_db) == {100}


def test_noise_in_a_waveforms_tokens_is_not_sent():
    time = np.arange(512) + np.random.default_rng(0).integers(300, size=(40, 1))
    model = reformer.train(
        one_class(on_air((time % 300 < 100) + 0j, 17)), codec="waveform", steps=60, progress=False
    )
    own, sent, noisy = (
        sample_signals(model, 60, seed=0, **o) for o in ({}, {"channel": "none"}, {"snr_db": 5})
    )
    size = np.convolve(abs(sent.iq).ravel(), np.ones(9) / 9, "same").reshape(60, -1)
    on, off = size > 0.7, size == 0
    assert off.mean() > 0.4 and power(sent.iq[on]) == pytest.approx(1, abs=0.15)
    for fakes, expected in ((own, 17 + decibels(3)), (noisy, 5)):
        assert decibels(power(fakes.iq[on]) / power(fakes.iq[off]) - 1) == pytest.approx(expected, abs=1)
        assert np.median(fakes.snr_db) == pytest.approx(expected, abs=1)


def test_unprompted_fakes_record_their_snr_and_offset(default_model, tmp_path):
    fakes = sample_signals(default_model, 30, "2fsk", seed=0)
    sent = sample_signals(default_model, 30, "2fsk", seed=0, channel="none").iq
    moved = sent * np.exp(2j * np.pi * fakes.frequency_offset[:, None] * np.arange(512))
    assert np.ptp(fakes.frequency_offset) > 1e-3
    assert snr_beside(fakes.iq, moved) == pytest.approx(fakes.snr_db, abs=1)
    shifted = sample_signals(default_model, 30, "2fsk", seed=0, frequency_shift=0.1)
    assert shifted.frequency_offset == pytest.approx(fakes.frequency_offset + 0.1)
    assert snr_beside(shifted.iq, moved * np.exp(0.2j * np.pi * np.arange(512))).min() > 17
    for name in ("f.npz", "f.h5", "f.sigmf"):
        back = reformer.load_signals(fakes.save(tmp_path / name)[0])
        assert back.snr_db.tolist() == fakes.snr_db.tolist()
        assert back.frequency_offset.tolist() == fakes.frequency_offset.tolist()


def test_continuations_and_the_papers_models_record_them_too(default_model, nano_model):
    prefix = make_dataset(["16qam"], 3, window=400, seed=1, snr_db=22, frequency_offset=5e-4).iq
    joined = sample_signals(default_model, 3, "16qam", seed=0, prefix=prefix)
    assert joined.snr_db == pytest.approx([22] * 3, abs=1.5)
    assert joined.frequency_offset == pytest.approx([5e-4] * 3, abs=1e-4)
    assert np.isfinite(list(sample_signals(nano_model, 2, seed=0).fields().values())).all()


def test_a_limit_caps_its_own_class_alone_and_is_said_once(default_model, caplog):
    model = copy.copy(default_model)
    parts = model.tokenizer.parts
    model.tokenizer = Tokenizer([replace(parts[0], least_noise=0.1), *parts[1:]])
    for _ in range(2):
        fakes = sample_signals(model, 3, [0, 1], seed=0, snr_db=[0, 15, 20])
    assert fakes.snr_db.tolist() == [0, 10, 10, 0, 15, 20]
    assert caplog.text.count("capped") == 1 and "10.0 dB in 2 of 3 fakes of '16qam'" in caplog.text
    assert -evm_db(fakes.iq[2:3], points_of("16qam")) < 15


@pytest.mark.parametrize("snr_db", [-10, 0, 10, 25])
@pytest.mark.parametrize("gain", [0.05, 0.5, 6])
def test_snr_is_met_behind_a_converter_that_clips(gain, snr_db):
    time, receiver = np.arange(20_000), Receiver(-1, 127 / 128, True, 1 / 128)
    on = time % 1000 < 200
    x, channel = tensor((on * np.exp(0.3j * time))[None]), Channel.ideal(1, gain=torch.tensor([gain]))
    activity = Activity(torch.tensor(on[None]), None)
    output, recorded = at_snr(x, activity, channel, receiver, torch.tensor([snr_db * 1.0]), torch.arange(1))
    y = receiver.apply(output, None)[0].numpy()
    assert decibels(power(y[on]) / power(y[~on]) - 1) == pytest.approx(
        float(recorded), abs=2 if snr_db < 0 else 0.5
    )
    assert float(recorded) == pytest.approx(min(snr_db, decibels(1.5 * (128 * gain) ** 2)), abs=0.1)
    if snr_db > 0 and gain > 0.1:
        added = tensor(noise(x.shape)) * 10 ** (-snr_db / 20)
        y = receiver.apply(channel.front_end(x, added), None)[0].numpy()
        alone = power(receiver.apply(gain * x, None)[0, on].numpy())
        found = measure_snr(x, activity, added, channel.gain, receiver)
        assert float(found) == pytest.approx(decibels(alone / power(y[~on])), abs=0.3)


def test_a_kept_background_is_as_strong_under_a_clipped_burst_as_beside_it():
    time, receiver = np.arange(20_000), Receiver(-1, 1, True)
    on = time % 1000 < 500
    x, channel = tensor((on * np.exp(0.3j * time))[None]), Channel.ideal(1, gain=torch.tensor([5.0]))
    given = Activity(torch.tensor(on[None]), None), channel, receiver
    y, clean = (
        at_snr(x, *given, torch.tensor([snr_db]), torch.arange(1), tensor(noise(x.shape)))[0].numpy()
        for snr_db in (10.0, 100.0)
    )
    assert snr_beside(y[:, on], clean[:, on]) == pytest.approx(10, abs=0.3)
    assert decibels(power(y[:, on]) / power(y[:, ~on]) - 1) == pytest.approx(10, abs=0.3)


def test_pooled_fakes_take_every_classs_background_level_and_offset(default_model):
    def moved(part, index):
        count, samples = len(part.pool.samples), part.pool.samples
        values = {"gain": 3.0**index, "frequency": 0.02 * index, "noise": 0.1}
        samples = replace(samples, **{name: torch.full((count,), value) for name, value in values.items()})
        spur = Background(
            torch.full((1, 2), 0.1), torch.tensor([[0.4 + index / 32]]), torch.tensor([[0.95j]])
        )
        return replace(part, pool=replace(part.pool, samples=samples), receiver=Receiver(), background=spur)

    model = copy.copy(default_model)
    model.tokenizer = Tokenizer([moved(part, part.label) for part in model.tokenizer.parts])
    for channel, expected in (("own", np.eye(3)), ("pooled", np.full((3, 3), 1 / 3))):
        fakes = sample_signals(model, 150, seed=0, channel=channel)
        hosts = np.rint(fakes.frequency_offset / 0.02).astype(int)
        assert np.histogram2d(fakes.labels, hosts, 3)[0] / 150 == pytest.approx(expected, abs=0.12)
        assert np.rint(np.log(power(fakes.iq)) / np.log(9)).tolist() == hosts.tolist()
        assert (abs(np.fft.fft(fakes.iq))[:, [205, 221, 237]].argmax(1) == hosts).all()
    few = sample_signals(model, 4, "2fsk", seed=0, channel="pooled")
    np.testing.assert_allclose(few.iq, fakes.iq[150:154], atol=1e-3)


@pytest.mark.parametrize(("up", "down"), [(4, 1), (3, 2), (1, 2)])
def test_sample_rate_gives_the_same_signal(default_model, up, down):
    options = {"seed": 0, "frequency_offset": None, "classes": "2fsk"}
    other = sample_signals(default_model, 4, sample_rate=1e6 * up / down, length=600 * up, **options)
    plain = sample_signals(default_model, 4, length=(600 * up - 1) * down // up + 2 - (up == 1), **options)
    assert other.sample_rate == 1e6 * up / down
    assert other.frequency_offset == pytest.approx(plain.frequency_offset * down / up)
    expected = signal.resample_poly(plain.iq, up, down, axis=1)
    assert snr_beside(other.iq[:, 50 : 550 * up], expected[:, 50 : 550 * up]).min() > 27


def test_a_rate_that_cuts_the_band_is_named(default_model, caplog):
    sample_batch(default_model, ["2fsk", "16qam"], sample_rate=4e5)
    assert "too low for '16qam'" in caplog.text and "2fsk" not in caplog.text


def test_a_data_set_takes_every_option_and_sweeps_evenly(default_model):
    options = {"channel": "pooled", "sample_rate": 2e6, "snr_db": range(-100, 100), **PATH}
    windows = torch.stack(
        [x for x, _ in islice(FakeDataset(default_model, classes="2fsk", seed=0, **options), 200)]
    )
    spectra = abs(np.fft.fft(torch.complex(*windows.unbind(1)).numpy())) ** 2
    assert np.mean(spectra[:, 200:300].mean(1) < 0.5 * spectra.mean(1)) == pytest.approx(0.5, abs=0.15)


def test_real_windows_can_only_get_noisier():
    real = one_class(on_air(linear(QPSK, 4, 4), 15))
    noisier, cleaner = (impaired(real, 8, 0, Prompt.of(snr_db=snr_db)).iq for snr_db in (5, 30))
    floors = np.mean(abs(np.fft.fft(noisier, norm="ortho"))[:, 256:768] ** 2)
    assert decibels(power(noisier).mean() / floors - 1) == pytest.approx(5, abs=0.5)
    np.testing.assert_allclose(cleaner[:4], real.iq, rtol=0.05)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, **o: sample_batch(model, 0, **o),
        lambda model, **o: FakeDataset(model, **o),
        lambda model, **o: reformer.sample_scenes(model, **o),
        lambda model, **o: reformer.gain(Signals(np.ones((2, 128), complex), [0, 1]), **o),
        lambda model, **o: make_dataset(**o),
    ],
)
def test_an_unknown_option_lists_the_known_ones(default_model, call):
    with pytest.raises(TypeError, match=r"^unknown option 'dopler': choose from .*clock_ppm.*doppler.*seed"):
        call(default_model, dopler=0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"channel": "mine"}, "own, pooled, none"),
        ({"multipath": -1}, "multipath"),
        ({"doppler": 50}, "doppler"),
        ({"clock_ppm": (5, 1)}, "clock_ppm"),
        ({"phase_noise": float("nan")}, "phase_noise"),
        ({"phase_noise": "low"}, "phase_noise"),
        ({"snr_db": range(0)}, "sweep"),
        ({"snr_db": range(10**12)}, "sweep"),
        ({"snr_db": [0, 1, float("nan")]}, "sweep"),
        ({"sample_rate": 0}, "rate"),
        ({"sample_rate": 1}, "1000 times"),
        ({"sample_rate": 1e4, "length": 10**6}, "length must be at most 41943"),
        ({"prefix": torch.ones(2, 256), "channel": "none"}, "continuation"),
    ],
)
def test_bad_prompts_name_their_cause(default_model, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        sample_batch(default_model, 0, **options)


def test_a_model_with_no_rate_cannot_be_given_another(bundled):
    with pytest.raises(ValueError, match="own sample rate is unknown"):
        sample_batch(bundled, 0, sample_rate=1e6)
