"""Codecs that compete, classes that are several things, verdicts, and input of any kind."""

import logging
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import reformer
from reformer import Signals, sample_batch, sample_signals
from reformer.codecs.linear.align import align
from reformer.codecs.symbols.constellation import Constellation
from reformer.describe import describe_model
from reformer.evaluation import radio
from reformer.evaluation.evm import evm_db
from tests.radio import QPSK, decibels, fsk, linear, noise, on_air, one_class, qam, tensor


def trained(data, steps=12, **options):
    return reformer.train(data, steps=steps, progress=False, **options)


def fakes_of(data, n=600, steps=12):
    return sample_signals(trained(data, steps), n, seed=0).iq


def power(iq):
    return radio.power(iq).mean(1)


def pulses(count, length=512, seed=0):
    """On and off, at widths that lie on no common clock."""
    rng = np.random.default_rng(seed)
    edges = rng.uniform(30, 80, (count, 30)).cumsum(1) - rng.integers(100, size=(count, 1))
    on = np.array([np.searchsorted(row, np.arange(length)) % 2 for row in edges])
    return on * np.exp(2j * np.pi * (0.07 * np.arange(length) + rng.random((count, 1))))


def test_rare_bursts_among_idle_air_keep_their_share():
    bursts = 0.5 * on_air(linear(QPSK, 20, 4, 512), 100)
    spur = 0.02 * on_air(np.exp(2j * np.pi * 0.2 * np.arange(512)) * np.ones((200, 1)), 100)
    data = one_class(np.concatenate([bursts, 0 * spur[20:]]) + spur + 0.01 * noise((200, 512)))
    model = trained(data)
    fakes = sample_signals(model, 1000, seed=0).iq
    active = power(fakes) > 0.1
    assert active.mean() == pytest.approx(0.1, rel=0.25)
    assert np.median(evm_db(fakes[active][:20], QPSK)) < -28
    assert radio.spectrum_distance_db(fakes[~active], data.iq[20:]) < 1
    assert (power(sample_signals(model, 20, seed=0, snr_db=10).iq) > 0.1).all()  # idle air has no SNR

    tokens = reformer.encode(model, data[10:30])
    back = reformer.decode(model, tokens).numpy()
    assert decibels(np.square(back).sum(1).mean(1) / power(data.iq[10:30])) == pytest.approx(0, abs=1)
    assert tokens.ids.max() < model.codes[0]


def test_windows_of_only_zeros_keep_their_share():
    fakes = fakes_of(one_class(on_air(linear(QPSK, 6, 4, 256), 20), np.zeros((4, 256))))
    assert fakes.any(1).mean() == pytest.approx(0.6, abs=0.05)
    assert np.median(power(fakes[fakes.any(1)])) == pytest.approx(1, rel=0.1)


def test_an_empty_capture_leaves_anothers_bursts():
    x = np.concatenate([pulses(24), np.zeros((72, 512))]) + 0.02 * noise((96, 512))
    fakes = fakes_of(one_class(x), steps=100)
    assert (abs(fakes) > 0.5).mean() == pytest.approx((abs(x) > 0.5).mean(), rel=0.25)


@pytest.mark.parametrize(
    ("first", "second", "is_second"),
    [
        (linear(qam(4), 21, 4), linear(QPSK, 9, 4, seed=1), lambda x: evm_db(x, QPSK) < -20),
        (linear(QPSK, 21, 4), linear(QPSK[::2], 9, 4, seed=1), lambda x: radio.cumulants(x)[:, 0] > 0.5),
        (linear(QPSK, 21, 4), fsk(2, 0.7, 9, 4, bt=0.5), lambda x: radio.papr_db(x) < 2.2),
        (
            linear(QPSK, 21, 4),
            linear(QPSK, 9, 5, seed=1),
            lambda x: abs(np.fft.fft(abs(x) ** 2))[:, 204:207].max(1) > 45,
        ),
    ],
    ids=["two constellations", "one inside the other", "two families", "two rates"],
)
def test_two_modulations_in_one_class_keep_their_shares(first, second, is_second):
    data = one_class(on_air(np.concatenate([first, second]), 25))
    assert is_second(data.iq).tolist() == [False] * 21 + [True] * 9
    assert is_second(fakes_of(data, 200)).mean() == pytest.approx(0.3, rel=0.25)


def test_weak_and_strong_captures_keep_their_shares_and_their_floor():
    level = np.repeat([[1], [0.05]], [6, 14], 0)
    fakes = fakes_of(one_class(level * on_air(linear(QPSK, 20, 4), 100) + 0.01 * noise((20, 1024))))
    strong = power(fakes) > 0.1
    assert strong.mean() == pytest.approx(0.3, rel=0.25)
    floors = radio.spectra(fakes)[:, :12].mean(1)
    assert decibels([floors[strong].mean(), floors[~strong].mean()]) == pytest.approx(-40, abs=1)


@pytest.mark.parametrize(
    "wide", [np.linspace(-0.2, 0.2, 10), np.tile([-0.25, 0.25], 5)], ids=["spread", "two"]
)
def test_a_class_on_one_carrier_borrows_none_from_a_class_around_it(wide):
    carriers = np.r_[np.full(10, 0.01), wide]
    x = on_air(linear(QPSK, 20, 8, 512), 25) * np.exp(2j * np.pi * carriers[:, None] * np.arange(512))
    fakes = sample_signals(trained(Signals(x, np.repeat([0, 1], 10))), 100, seed=0).iq
    found = np.angle((fakes[:, 1:] * fakes[:, :-1].conj()).sum(1)).reshape(2, -1) / (2 * np.pi)
    assert abs(found[0] - 0.01).max() < 0.015
    assert found[1].std() == pytest.approx(wide.std(), rel=0.15)


def test_a_real_valued_tone_keeps_its_spectrum():
    rng = np.random.default_rng(0)
    x = np.cos(2 * np.pi * (0.11 * np.arange(1024) + rng.random((30, 1)))) + 0.01 * rng.normal(
        size=(30, 1024)
    )
    fakes = fakes_of(one_class(x + 0j), 100, 40)
    assert radio.spectrum_distance_db(fakes, x + 0j) < 2.5
    assert not fakes.imag.any()


def test_long_fakes_keep_the_windows_power(bundled):
    for name in ("ofdm-256", "32qam_cross"):
        short, long = (
            sample_batch(bundled, name, n, seed=0, length=size) for n, size in ((200, 1024), (8, 100_000))
        )
        assert decibels(long.square().mean() / short.square().mean()) == pytest.approx(0, abs=0.5)


def test_noise_and_level_belong_to_a_window_of_am():
    audio = np.array([np.convolve(row, np.hanning(64), "valid") for row in noise((24, 1087)).real])
    data = one_class(on_air(1 + 0.3 * audio / audio.std(), np.linspace(10, 35, 24), most_offset=1e-3))
    fakes = fakes_of(data, 200, 40)
    halves = np.stack([radio.spectra(half)[:, :20].mean(1) for half in np.split(fakes, 2, 1)])
    assert np.quantile(abs(decibels(halves[0] / halves[1])), 0.9) < 1.5
    assert np.quantile(decibels(halves.mean(0)), [0.1, 0.5, 0.9]) == pytest.approx(
        [-32.5, -22.5, -12.5], abs=2
    )


def test_pulses_are_not_taken_for_symbols_nor_noise_for_anything():
    x = np.concatenate([pulses(12) + 0.03 * noise((12, 512)), noise((12, 512), 1)])
    model = trained(Signals(x, ["sensor"] * 12 + ["noise"] * 12))
    kinds = {(model.classes[part.label], part.codec.kind) for part in model.tokenizer.parts}
    assert kinds == {("sensor", "pulses"), ("noise", "waveform")}


def test_a_rate_that_other_classes_show_is_tried_where_no_line_does():
    faint = on_air(linear(QPSK, 3, 4, 512, rolloff=0.1), 12)
    assert trained(one_class(faint)).quality["0"].codec == "waveform"
    both = Signals(
        np.concatenate([faint, on_air(linear(qam(4), 3, 4, 512, rolloff=0.5), 25)]), [0] * 3 + [1] * 3
    )
    assert trained(both).codes == [4, 16]


@pytest.fixture(scope="module")
def forced():
    x = np.concatenate([on_air(fsk(4, 0.3, 8, 8, 512), 25), on_air(linear(QPSK, 8, 4, 512), 25)])
    data = Signals(x, ["radio"] * 8 + ["modem"] * 8)
    return data, trained(data, codec={"radio": "waveform"})


def test_codec_overrides_the_choice_and_the_verdict_says_what_is_lost(forced, tmp_path):
    forced[1].save(tmp_path / "model")
    quality = reformer.load(tmp_path / "model").quality
    assert quality == forced[1].quality
    assert (quality["modem"].codec, quality["modem"].verdict) == ("linear", "good")
    assert (quality["radio"].codec, quality["radio"].verdict) == ("waveform", "poor")
    assert "eye" in quality["radio"].reason and 'codec="fsk"' in quality["radio"].reason
    line = describe_model(forced[1]).splitlines()[-1]
    assert "'radio': 8 windows; waveform" in line and "Poor: " in line
    assert trained(forced[0]).quality["radio"].verdict == "good"


def test_a_poor_class_is_named_once(forced, tmp_path, caplog):
    forced[1].save(tmp_path / "model")
    for use in (lambda model: sample_batch(model, "radio"), reformer.FakeDataset):
        caplog.clear()
        model = reformer.load(tmp_path / "model")
        with caplog.at_level(logging.WARNING):
            sample_batch(model, "modem")
            assert not caplog.messages
            use(model), use(model)
        assert len(caplog.messages) == 1 and "'radio' are poor" in caplog.messages[0]


def test_a_data_set_with_real_windows_uses_them_in_place_of_poor_fakes(forced):
    data, model = forced
    known = {window.tobytes() for window in data.planar()}
    items = list(islice(reformer.FakeDataset(model, data, 0.25, seed=0), 600))
    real = [
        [x.numpy().tobytes() in known for x, label in items if model.classes[label] == name]
        for name in ("radio", "modem")
    ]
    assert all(real[0]) and np.mean(real[1]) == pytest.approx(0.25, abs=0.07)
    assert len(real[0]) == pytest.approx(300, rel=0.1)
    prompted = islice(reformer.FakeDataset(model, data, 0.25, seed=0, snr_db=0), 300)
    assert np.mean([x.numpy().tobytes() in known for x, _ in prompted]) == pytest.approx(0.25, abs=0.08)


def test_train_prints_a_line_a_class(forced, capsys):
    reformer.train(forced[0], steps=2)
    lines = capsys.readouterr().err.splitlines()[-2:]
    assert lines[0].startswith("'modem': 8 windows; linear (4 points, 4 samples a symbol, roll-off 0.3")
    assert lines[1].startswith("'radio': 8 windows; fsk (4 levels, index 0.30, 8 samples a symbol, square")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"codec": "morse"}, "unknown codec 'morse'.*linear, .*fsk"),
        ({"codec": {"other": "fsk"}}, "'other', which is not among"),
        ({"codec": "ofdm"}, "class '0' does not fit the ofdm codec: .+"),
        ({"codec": "fsk", "preset": "paper-nano"}, "default preset"),
    ],
)
def test_a_codec_that_cannot_be_had_says_why(options, cause):
    with pytest.raises(ValueError, match=cause):
        trained(one_class(noise((4, 1024))), **options)


def test_a_far_and_rare_code_leaves_an_alignment_finite():
    wild = Constellation(tensor([1, -1, 2000j, -2000j]), torch.tensor([0.499, 0.499, 0.001, 0.001]), 2, 0.0)
    assert align(tensor(on_air(np.ones((2, 30)), 20)), wild, 0.01, 0.02).evidence.isfinite().all()


def any_windows(seed):
    """A random mix of tones, pulses, symbols, noise, clipping and silence."""
    rng = np.random.default_rng(seed)
    count, length = int(rng.choice([1, 2, 3, 7, 20])), int(rng.choice([128, 255, 512]))
    time = np.arange(length) + rng.integers(1000, size=(count, 1))
    period = rng.choice([1.5, 2, 3.7, 8, 12, 40])
    sources = [
        lambda: np.exp(2j * np.pi * rng.choice([0, 0.25, 0.5, rng.random()]) * time),
        lambda: time % rng.integers(2, 300) < rng.integers(1, 60),
        lambda: time == time[:, rng.integers(length), None],
        lambda: linear(
            rng.choice([QPSK, qam(2) + 1]), count, period, length, seed, offset=rng.random() < 0.3
        ),
        lambda: fsk(rng.choice([2, 4]), rng.uniform(0.1, 2), count, period, length, seed),
        lambda: noise((count, length), seed),
        lambda: np.exp(1j * rng.uniform(0, 0.01) * time**2),
    ]
    x = np.zeros((count, length), complex)
    for _ in range(rng.integers(1, 4)):
        term = sources[rng.integers(7)]() * (sources[rng.integers(3)]() if rng.random() < 0.3 else 1)
        x += (
            term
            * 10 ** rng.uniform(-4, 0, (count if rng.random() < 0.3 else 1, 1))
            * (rng.random((count, 1)) < 0.85)
        )
    x /= abs(x).max() or 1
    x[0, 0] = x[0, 0] or 1e-3
    changes = [
        lambda v: np.clip(v, *sorted(rng.uniform(-0.5, 0.5, 2) * [1, 1] + [-0.1, 0.6])),
        lambda v: np.rint(v * 7.5 + 0.6),
        lambda v: v * [1, 0],
        lambda v: v * 10 ** rng.uniform(-8, 10),
    ]
    pairs = np.stack([x.real, x.imag], 2)
    for change in changes:
        pairs = change(pairs) if rng.random() < 0.25 else pairs
    return one_class(pairs[..., 0] + 1j * pairs[..., 1])


def check_any_windows(seed):
    data = any_windows(seed)
    if abs(data.planar()).max() < 1e-12:  # refused by name, which another test holds
        return
    model = trained(data, 2, layers=1)
    fakes = sample_signals(model, 600, seed=0).iq  # Signals refuses NaN
    assert abs(decibels(power(fakes).mean() / power(data.iq).mean())) < 3
    assert reformer.decode(model, reformer.encode(model, data)).isfinite().all()


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_any_finite_input_gives_finite_fakes_at_its_power(seed):
    check_any_windows(seed)
