"""Bursts and frames around the codecs of symbols."""

import numpy as np
import pytest

import reformer
from reformer import sample_signals
from tests.radio import QPSK, noise, pulse_train
from tests.transmitters import as_windows, edges_of, in_air, matches, recordings, trained

SYNC = np.random.default_rng(1).integers(2, size=32)
PERIOD = 6


def fsk_of(bits):
    return np.exp(1j * np.pi * 0.8 / PERIOD * np.repeat(2 * np.asarray(bits) - 1, PERIOD).cumsum())


def time_slots(seed, count=10):
    """Bursts of 792 samples every 1400, with a sync word in the middle."""
    rng = np.random.default_rng(seed)
    bursts = [fsk_of([*rng.integers(2, size=50), *SYNC, *rng.integers(2, size=50)]) for _ in range(count)]
    return in_air(np.concatenate([np.r_[burst, np.zeros(608)] for burst in bursts]), seed, 600, 0, 0.0)


def frequency(x):
    return np.angle(x[1:] * x[:-1].conj()) * (abs(x[1:]) > 0.5)


def syncs(x):
    return matches(frequency(x), frequency(fsk_of(SYNC)), 0.85)


@pytest.fixture(scope="module")
def data():
    return as_windows([time_slots(0)])


@pytest.fixture(scope="module")
def model(data):
    return trained(data, codec="fsk")


def test_bursts_keep_their_length_their_rhythm_and_their_sync_word(model):
    fakes = recordings(model, 4, 12_000)
    for x in fakes:
        edges = edges_of(x).reshape(-1, 2)
        assert np.diff(edges).ravel() == pytest.approx(792, abs=4)
        assert np.diff(edges[:, 0]) == pytest.approx(1400, abs=3)
        assert syncs(x)[: len(edges)] - edges[:, 0] == pytest.approx(300, abs=4)
    payloads = np.array([frequency(x)[edges_of(x)[0] + 9 :: PERIOD][:40] > 0 for x in fakes])
    assert 0.3 < np.mean(payloads[1:] != payloads[:-1]) < 0.7


def test_windows_hold_edges_as_often_as_real_ones_and_their_tokens_keep_them(model, data):
    real, fakes = abs(data.iq) > 0.5, abs(sample_signals(model, 400, seed=0).iq) > 0.5
    assert np.diff(fakes).any(1).mean() == pytest.approx(np.diff(real).any(1).mean(), abs=0.1)
    assert fakes.mean() == pytest.approx(real.mean(), abs=0.05)
    back = reformer.decode(model, reformer.encode(model, data)).norm(dim=1).numpy()
    assert np.mean((back > 0.5) == real) > 0.97


def test_forget_bits_keeps_the_rhythm_and_drops_the_sync_word(data):
    model = trained(data, codec="fsk", forget_bits=True)
    x = recordings(model, 1, 12_000)[0]
    assert np.diff(edges_of(x)[::2]) == pytest.approx(1400, abs=3) and not len(syncs(x))
    assert model.tokenizer.parts[0].bursts.messages.pattern.max() < 0


def qpsk(symbols):
    return pulse_train(QPSK[symbols][None], 4, 4 * (len(symbols) - 24))[0]


@pytest.mark.parametrize("framed", [True, False], ids=["frames", "random data"])
def test_a_continuous_signal_keeps_its_sync_words_and_is_given_none(framed):
    symbols = np.random.default_rng(0).integers(4, size=(24, 100))
    word = symbols[0, :40].copy()
    symbols[:, : 40 * framed] = word[: 40 * framed]
    x = qpsk(symbols.ravel())
    model = trained([x * np.exp(1j) + 0.05 * noise(x.shape)], codec="linear")
    found = matches(recordings(model, 1, 12_000)[0], qpsk(word), 0.9)
    assert (model.tokenizer.parts[0].bursts is not None) == framed
    assert np.diff(found) == pytest.approx([400] * 29 * framed, abs=1)


def test_ofdm_packets_keep_a_preamble_that_is_no_symbol():
    rng, packets = np.random.default_rng(0), []
    preamble = np.exp(1j * np.pi * 0.7 * (np.arange(160) - 80) ** 2 / 160)
    for count in [12, 8] * 6:
        bins = np.zeros((count, 64), complex)
        bins[:, np.r_[-24:0, 1:25]] = rng.choice(QPSK, (count, 48))
        bodies = np.fft.ifft(bins) * 64 / 48**0.5
        packet = np.r_[preamble, np.c_[bodies[:, -16:], bodies].ravel()] * np.exp(2j * np.pi * rng.random())
        packets.append(np.r_[packet, np.zeros(200)])
    model = trained([in_air(np.concatenate(packets), 0, 200, 100, 0.0)])
    assert model.quality["0"].codec == "ofdm"
    x = recordings(model, 1, 10_000)[0]
    starts = matches(x, preamble, 0.9)
    assert np.diff(starts)[:6] == pytest.approx([1320, 1000] * 3, abs=2)
    symbols = x[starts[0] + 160 :][:960].reshape(12, 80)
    assert (
        abs(np.vdot(symbols[:, 2:14], symbols[:, 66:78]))
        > 0.9 * np.vdot(symbols[:, 2:14], symbols[:, 2:14]).real
    )


def test_bursts_of_bpsk_are_not_taken_for_pulses():
    rng = np.random.default_rng(0)
    bursts = [np.r_[qpsk(2 * rng.integers(2, size=224)), np.zeros(500)] for _ in range(6)]
    part = trained([in_air(np.concatenate(bursts), 0, 300, 0, 0.0)]).tokenizer.parts[0]
    assert (part.codec.kind, part.burst_length) == ("linear", pytest.approx(800, abs=6))


def test_holes_that_cut_bursts_are_not_taken_for_gaps(data):
    assert not any(part.burst_length for part in trained(data[::3], codec="waveform").tokenizer.parts)


def test_fsk_too_slow_for_a_window_is_read_in_whole_bursts():
    bits = np.random.default_rng(0).integers(2, size=50)
    burst = np.exp(0.02j * np.pi * np.repeat(2 * bits - 1, 100).cumsum())
    codec = trained([in_air(burst, 0, 1000, 1000, 0.0)], codec="fsk").tokenizer.parts[0].codec
    assert codec.symbol_period == pytest.approx(100, rel=0.01)
