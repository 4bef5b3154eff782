"""Known answers for the estimators of pulses, bursts, idle air and shared content."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from reformer.codecs.bursts.fields import fields_of
from reformer.codecs.bursts.recurring import shared
from reformer.codecs.pulses.widths import width_classes
from reformer.dsp.chips import chip_period, read_chips
from reformer.dsp.idle_air import idle_air, steady_dc
from reformer.dsp.keying import find_bursts, keying, sliced
from reformer.dsp.preamble import shared_start
from tests.radio import noise
from tests.transmitters import keyed


@settings(max_examples=30)
@given(st.lists(st.integers(40, 200), min_size=6, max_size=30), st.floats(12, 60), st.floats(-6, 6))
def test_edges_are_found_at_any_level_and_noise(runs, snr_db, log_level):
    runs = runs[: len(runs) // 2 * 2]
    x = np.r_[np.zeros(100), keyed(runs, 1)]
    found = keying(10**log_level * abs(x + noise(x.shape) * 10 ** (-snr_db / 20)))
    edges = sliced(found.envelope, found.low, found.high, found.smoothing // 2)
    assert edges.ravel() == pytest.approx(99.5 + np.cumsum([0, *runs[:-1]]), abs=0.5 + found.smoothing / 2)


def test_noise_a_carrier_and_fading_have_neither_pulses_nor_bursts():
    white = noise((30_000,))
    fading = ndimage.gaussian_filter1d(noise((30_000,), 1), 300)
    for x in (white, 1 + 0.1 * white, fading * white / fading.std() + 0.01 * white[::-1]):
        assert not len(find_bursts(x))
    assert keying(abs(white)) is None and keying(abs(1 + 0.1 * white)) is None


def test_weak_bursts_are_found_beside_strong_ones():
    level = np.repeat([0, 1, 0, 0.08, 0], [500, 900, 300, 2000, 400])
    x = level * noise(level.shape) + 0.01 * noise(level.shape, 1)
    assert find_bursts(x) == pytest.approx(np.array([[500, 1400], [1700, 3700]]), abs=3)


@pytest.mark.parametrize("period", [1.0, 1.2, 2.0])
def test_short_chips_are_read_at_any_timing(period):
    rng, bursts, sent = np.random.default_rng(0), [], []
    for delay in range(0, 20, 3):
        sent.append(np.r_[1, rng.integers(2, size=80), 1])
        fine = np.r_[np.zeros(200 + delay), np.repeat(sent[-1], round(20 * period)), np.zeros(200)]
        x = ndimage.gaussian_filter1d(fine, 7)[::20]
        bursts.append(x + 0.01 * noise(x.shape, delay))
    assert chip_period(bursts) == pytest.approx(period, rel=2e-3)
    for x, chips in zip(bursts, sent, strict=True):
        runs = read_chips(abs(x), period, 0.35, 0.01).runs.ravel()
        assert (runs - runs[0]) / period == pytest.approx(np.flatnonzero(np.diff(np.r_[0, chips, 0])))


def test_idle_air_parts_noise_spurs_dc_and_clicks():
    time = np.arange(60_000)
    x = noise(time.shape) * np.where(time % 400 < 30, 3, 1) + 0.5 * np.exp(2j * np.pi * 0.1234 * time) + 0.2j
    air = idle_air(x, np.ones(len(x), bool))
    assert (air.frequencies, abs(air.amplitudes)) == (
        pytest.approx([0.1234], abs=1e-4),
        pytest.approx([0.5], rel=0.05),
    )
    assert (air.dc, air.colour.mean()) == (pytest.approx(0.2j, abs=0.02), pytest.approx(1.6, rel=0.05))
    assert np.mean(air.envelope > 2) == pytest.approx(30 / 400, rel=0.4)
    plain = idle_air(noise(time.shape), np.ones(len(x), bool))
    assert (len(plain.frequencies), steady_dc([plain])[0], len(plain.envelope), plain.wanderer.any()) == (
        0,
        0,
        1,
        False,
    )


def test_a_preamble_ends_where_bursts_begin_to_differ():
    preamble = noise((200,), 99)
    bursts = [
        np.r_[np.zeros(8 + i % 3), preamble, noise((500,), i)]
        * np.exp(1j * i + 0.002j * i * np.arange(708 + i % 3))
        for i in range(12)
    ]
    found = shared_start(bursts, 8)
    assert len(found.samples) == pytest.approx(208, abs=8) and found.slips == pytest.approx(
        np.arange(12) % 3, abs=0.13
    )
    assert not len(shared_start([noise((700,), i) for i in range(12)], 8).samples)


def test_widths_fall_into_their_classes_whatever_each_captures_clock():
    rng = np.random.default_rng(0)
    classes, captures = rng.integers(4, size=400), np.repeat([0, 1], 200)
    widths = np.array([60, 180, 1000, 1030])[classes] * (1 + 0.01 * captures) + rng.normal(0, 0.5, 400)
    assert width_classes(widths, captures).tolist() == classes.tolist()


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_a_stretch_that_all_bursts_hold_is_found_wherever_it_lies(seed):
    rng = np.random.default_rng(seed)
    word, places = rng.integers(4, size=20), rng.integers(100, size=6)
    turns = (np.arange(4) + np.arange(4)[:, None]) % 4
    bursts = [turns[i % 4, np.insert(rng.integers(4, size=100), at, word)] for i, at in enumerate(places)]
    masks = shared(bursts, np.arange(6), turns)
    assert all(mask[at : at + 20].all() for mask, at in zip(masks, places, strict=True))
    assert np.median(np.sum(masks, 1)) <= 23  # now and then a payload repeats half of the word by chance


def test_a_command_stays_with_its_check_and_free_bits_go_apart():
    rng = np.random.default_rng(0)
    command = (np.arange(16)[:, None] >> np.arange(4)) & 1
    messages = np.c_[
        rng.integers(2, size=(16, 12)),
        np.zeros((16, 10), int),
        command,
        np.zeros((16, 3), int),
        command.cumsum(1) % 2,
    ]
    fields = fields_of(messages)
    assert len(set(fields[:12])) == 12 and (fields[12:22] == -1).all()
    assert len(set(fields[np.r_[22:26, 29:33]])) == 1


def test_a_few_commands_stay_with_their_checks():
    nibbles = (np.array([[1, 9], [3, 6], [5, 0], [7, 10], [12, 5], [14, 12]])[..., None] >> np.arange(4)) & 1
    fields = fields_of(np.c_[nibbles[:, 0], np.zeros((6, 4), int), nibbles[:, 1]])
    assert len(set(fields[fields >= 0])) == 1


def test_pulses_at_3_db_are_found_and_two_levels_of_carrier_are_not():
    on = keyed([300] * 20, 1)
    found = keying(abs(1.4 * on + noise(on.shape)))
    assert len(sliced(found.envelope, found.low, found.high, found.smoothing // 2)) == 10
    assert keying(abs(1 + 0.7 * on + 0.05 * noise(on.shape))) is None
