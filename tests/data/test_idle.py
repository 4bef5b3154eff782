"""Idle air goes; continuous signals, weak bursts and gaps inside a packet stay."""

import logging

import numpy as np
import pytest
from scipy.signal import firwin

from reformer import load_signals, make_dataset

K = 1024


def signal(name, windows):
    x = make_dataset([name], 1, window=windows * K, seed=0).iq[0]
    return x / np.sqrt(np.mean(abs(x) ** 2))


def kept(x, window=K, **options):
    return (load_signals(x.astype(np.complex64), window, **options).start // window).tolist()


@pytest.mark.parametrize("scale", [1e-6, 1, 3e4])
@pytest.mark.parametrize("weak", ["qpsk", "ofdm-64", "2fsk"])
def test_a_weak_burst_survives_beside_a_strong_one(noise, scale, weak):
    x = noise(100 * K)
    x[20 * K : 30 * K] += 300 * signal("qpsk", 10)
    x[30 * K : 40 * K] += 1.4 * signal(weak, 10)
    x[70 * K : 75 * K] += 1.4 * signal(weak, 5)
    assert {*range(20, 40), *range(70, 75)} <= set(kept(x * scale)) <= {*range(19, 41), *range(69, 76)}


@pytest.mark.parametrize("window", [128, 333, 4096])
def test_any_window_keeps_the_whole_burst_and_says_how_much_went(noise, window, caplog):
    x = noise(100 * K)
    x[40_000:50_000] += 10
    with caplog.at_level(logging.INFO):
        windows = kept(x, window)
    assert set(range(40_000 // window, 50_000 // window + 1)) <= set(windows)
    assert len(windows) * window < 10_600 + 2 * window
    assert f"Dropped {len(x) // window - len(windows)} of {len(x) // window}" in caplog.text
    assert len(kept(x, window, keep_idle=True)) == len(x) // window


@pytest.mark.parametrize("name", ["qpsk", "ofdm-256", "2fsk", "8pam", "ook"])
@pytest.mark.parametrize("step_db", [0, 20])
def test_a_continuous_signal_survives_a_change_of_level(noise, name, step_db):
    x = signal(name, 40) + 0.3 * noise(40 * K)
    x[20 * K :] *= 10 ** (step_db / 20)
    assert len(kept(x)) == 40


def test_a_signal_below_the_noise_survives(noise):
    assert len(kept(noise(40 * K) + 0.1 * signal("bpsk", 40))) == 40


@pytest.mark.parametrize(("gap", "pulses"), [(3, 3), (10, 20)])
def test_gaps_inside_a_packet_survive(noise, gap, pulses):
    length = gap * (pulses - 1) + 1
    x = noise((120 + length) * K)
    for first in range(60 * K + 400, (60 + length) * K, gap * K):
        x[first : first + 100] += 20
    assert kept(x) == list(range(60, 60 + length))


def test_the_air_between_regular_packets_goes(noise):
    x = noise(30, 12 * K)
    x[:, 5 * K + 500 : 7 * K - 500] += 20
    assert len(kept(x.ravel())) == 60


def test_zero_padding_is_idle_and_is_not_taken_for_the_floor(noise):
    x = noise(60 * K)
    x[30 * K + 400 : 35 * K - 400] += 20
    x[: 10 * K + 500] = 0
    assert kept(x) == list(range(30, 35))


def test_a_floor_that_gain_control_lifts_is_idle(noise):
    x = noise(100 * K)
    x[20 * K : 80 * K] *= 4
    x[60 * K + 400 : 80 * K - 400] += 40 * (np.arange(20 * K - 800) // 256 % 2)
    assert set(kept(x)) - {19, 20, 80} == set(range(60, 80))


def test_stored_windows_and_annotated_samples_are_never_idle(noise, sigmf_pair):
    x = noise(40 * K)
    x[: 5 * K - 400] += 20
    assert kept(x) == list(range(5))
    assert len(load_signals(x.reshape(40, K))) == 40
    assert len(load_signals(sigmf_pair(x, [{"sample_start": 0, "label": "a"}]))) == 40
    marked = load_signals(
        sigmf_pair(x, [{"sample_start": 20 * K, "sample_count": 2 * K, "comment": "faint"}])
    )
    assert (marked.start // K).tolist() == [0, 1, 2, 3, 4, 20, 21]


def filtered(x, share):
    return x if share == 1 else np.convolve(x, firwin(65, share), "same")


@pytest.mark.parametrize("share", [1, 0.7, 0.4])
@pytest.mark.parametrize("spurs", [(), (8,), (100,), (20, 5, 3)])
def test_idle_air_goes_beside_spurs_and_behind_a_filter(noise, share, spurs):
    x = noise(60 * K).astype(complex)
    x[20 * K + 400 : 25 * K - 400] += 3 * signal("2fsk", 5)[800:]
    x[40 * K + 400 : 45 * K - 400] += 200 * signal("qpsk", 5)[800:]
    for amplitude, frequency in zip(spurs, (0.1234, -0.171, 0), strict=False):
        x += amplitude * np.exp(2j * np.pi * frequency * np.arange(len(x)))
    assert (
        {*range(20, 25), *range(40, 45)}
        <= set(kept(filtered(x, share)))
        <= {0, *range(19, 26), *range(39, 46), 59}
    )


def test_a_carrier_that_fades_is_no_spur(noise):
    level = 20 + 15 * np.sin(np.arange(40 * K) / 3000)
    assert len(kept(level * np.exp(0.7j * np.arange(40 * K)) + noise(40 * K))) == 40


@pytest.mark.parametrize("name", ["ofdm-256", "64qam", "2fsk"])
def test_a_clean_narrow_signal_that_changes_level_is_no_filtered_floor(name):
    x = filtered(signal(name, 40), 0.5)
    x[20 * K :] *= 10
    assert len(kept(x)) == 40
