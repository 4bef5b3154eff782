"""Pulses, symbol rates, timing, carriers and phase noise, against known answers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer.dsp import carrier, statistics, symbol_rate
from reformer.dsp.equalisers import constant_modulus, neighbour_correlation
from reformer.dsp.phase_noise import PhaseTrack
from reformer.dsp.phasors import discriminator, tone, unwrapped, wrap
from reformer.dsp.pulses import MARGIN, Path, Pulse
from reformer.dsp.spectrum import low_passed
from tests.radio import QPSK, fsk, linear, noise, on_air, pulse_train, qam, tensor

PERIODS, SNRS = [1.5, 2, 3.3, 8, 20], [5, 15, 40]


@settings(max_examples=30)
@given(
    period=st.floats(1.5, 20),
    rolloff=st.floats(0.2, 0.5),
    timing=st.floats(-0.4, 0.6),
    clock=st.sampled_from([0, -8e-4, 5e-4]),
    symbols=st.integers(40, 90),
)
def test_a_pulse_is_where_its_equation_puts_it_and_its_filter_inverts_it(
    period, rolloff, timing, clock, symbols
):
    pulse, length = Pulse(period, rolloff), int(symbols * period)
    sent = np.random.default_rng(0).choice(QPSK, (1, pulse.count(length) + 12))
    own = tensor(sent[:, 12 - MARGIN :][:, : pulse.count(length)])
    path = Path(torch.tensor([timing]), None, torch.tensor([clock], dtype=torch.float32))
    expected = tensor(pulse_train(sent, pulse.exact_period(length), length, timing, rolloff, clock))
    assert (pulse.shape(own, path, length) - expected).abs().max() < 0.04
    assert abs(length / pulse.exact_period(length) - length / period) < 0.02
    if not clock:
        received = pulse.match(expected, path, torch.zeros(1))[0]
        assert (received - own)[:, pulse.inside(length, 8)].abs().max() < 0.03


@pytest.mark.parametrize("snr_db", SNRS)
@pytest.mark.parametrize("period", PERIODS)
def test_rate_timing_and_the_symbols_variance(period, snr_db):
    timing = np.linspace(-0.3, 0.45, 10)
    x = tensor(on_air(linear(QPSK, 10, period, timing=timing), snr_db))
    line = symbol_rate.envelope_lines(x, 3)[0]
    assert 1024 / line.period == pytest.approx(1024 / period, abs=0.15)
    assert line.surprise > symbol_rate.SURE
    pulse = Pulse(period, 0.35)
    assert (pulse.timing(x) - torch.tensor(timing)).abs().median() < 0.04
    noise_power = torch.full((10,), 10 ** (-snr_db / 10))
    path = Path(torch.tensor(timing, dtype=torch.float32))
    z, variance = pulse.match(tensor(noise((10, 1024))) * noise_power.sqrt()[:, None], path, noise_power)
    assert z[:, pulse.inside(1024, 3)].abs().square().mean() == pytest.approx(
        variance.mean().item(), rel=0.15
    )


@pytest.mark.parametrize("length", [128, 1024])
@pytest.mark.parametrize("cutoff", [0.5, 0.1])
def test_noise_has_no_sure_line(length, cutoff):
    x = low_passed(tensor(noise((20, 2 * length))), cutoff)[:, length // 2 :][:, :length]
    assert max(line.surprise for line in symbol_rate.envelope_lines(x, 3)) < symbol_rate.SURE


@pytest.mark.parametrize("snr_db", SNRS)
@pytest.mark.parametrize("period", [2, 3.3, 8])
def test_an_offset_modulations_rate_carrier_and_timing(period, snr_db):
    turned = np.exp(1j * (0.4 + 2 * np.pi * 1e-3 * np.arange(1024)))
    x = tensor(
        linear(QPSK, 8, period, offset=True, timing=0.1) * turned + noise((8, 1024)) * 10 ** (-snr_db / 20)
    )
    assert 1024 / symbol_rate.offset_lines(x, 1)[0].period == pytest.approx(1024 / period, abs=0.15)
    frequency, phase, timing = (values.median() for values in carrier.offset_carrier(x, period, 0.005))
    assert frequency == pytest.approx(1e-3, abs=5e-5)
    assert (phase, timing) == (pytest.approx(0.4, abs=0.2), pytest.approx(0.1, abs=0.03))


@pytest.mark.parametrize("snr_db", [15, 40])
@pytest.mark.parametrize(
    ("levels", "bt", "period"), [(2, None, 2.5), (2, 0.3, 4), (4, 0.5, 7.3), (4, None, 20)]
)
def test_the_rate_of_fsk(levels, bt, period, snr_db):
    x = low_passed(tensor(on_air(fsk(levels, 0.5, 8, period, bt=bt), snr_db)), 1.5 / period)
    found = symbol_rate.frequency_lines(discriminator(x), 6)
    assert min(abs(1024 / line.period - 1024 / period) for line in found) < 0.2


@pytest.mark.parametrize("snr_db", [15, 40])
@pytest.mark.parametrize(
    ("points", "order"), [(QPSK[::2], 2), (QPSK, 4), (qam(8), 4), (QPSK[0] ** np.arange(8), 8)]
)
def test_the_order_of_symmetry_and_the_carrier(points, order, snr_db):
    sent = np.random.default_rng(0).choice(points, (8, 400)) * np.exp(-2j * np.pi * 0.004 * np.arange(400))
    found = carrier.find_carriers(tensor(on_air(sent, snr_db)), 0.02, torch.Generator().manual_seed(0))
    assert min(found) == order
    assert found[order][0].median() == pytest.approx(-0.004, abs=5e-5)
    assert not carrier.find_carriers(tensor(noise((8, 400))), 0.02, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("snr_db", [10, 30])
@pytest.mark.parametrize("step", [0, 0.01, 0.04])
def test_phase_noise_and_drift_are_measured_and_followed(step, snr_db):
    time, power = np.arange(2048), torch.full((12,), 10 ** (-snr_db / 10))
    phase = (step * np.random.default_rng(0).normal(size=(12, 2048))).cumsum(1)
    signal = tensor(fsk(2, 0.5, 12, 8, 2048))

    def tracked(phase):
        y = signal * tensor(np.exp(1j * phase)) + tensor(noise((12, 2048))) * power[:, None].sqrt()
        return PhaseTrack.measure(y, signal, power, 16)

    track = tracked(phase)
    assert track.common_step() == pytest.approx(step, rel=0.2)
    assert (track.smoothed(torch.full((12,), step)) - torch.tensor(phase)).std() < 0.01 + 0.25 * phase.std()
    drift, variance = tracked(phase + np.pi * 3e-7 * (time - 1024) ** 2).drift(torch.full((12,), step))
    assert drift.mean() == pytest.approx(3e-7, abs=3 * variance.mean().sqrt().item() / 12**0.5 + 3e-9)
    if not step:
        start, frequency = tracked(0.5 + 2e-3 * np.pi * time[None]).line()
        assert (start.mean(), frequency.mean()) == (
            pytest.approx(0.5, abs=0.02),
            pytest.approx(1e-3, abs=2e-6),
        )


@pytest.mark.parametrize("snr_db", [20, 40])
def test_an_echo_shows_in_the_neighbours_and_is_equalised(snr_db):
    sent = np.random.default_rng(0).choice(QPSK, (4, 600))
    z = tensor(on_air(sent + 0.4j * np.roll(sent, 1, 1), snr_db))
    assert neighbour_correlation(z).mean(0).tolist() == pytest.approx([0.4j / 1.16, 0, 0], abs=0.06)
    equalised = constant_modulus(z, tensor(noise((4, 600))) / 100, slice(10, -10))[:, 10:-10]
    assert equalised.abs().std() < 0.1 < 0.2 < z.abs().std()


@given(frequency=st.floats(-0.49, 0.49), phase=st.floats(-0.49, 0.49), count=st.integers(2, 3000))
def test_a_tone_and_its_phase(frequency, phase, count):
    x = tone(torch.tensor([phase]), torch.tensor([frequency]), count)
    assert wrap(discriminator(x) - frequency).abs().max() < 1e-5
    assert (unwrapped(x)[0] - (phase + frequency * torch.arange(count))).abs().max() < 1e-3


def test_what_windows_have_in_common():
    rng = np.random.default_rng(0)
    errors = torch.tensor(rng.normal(size=400), dtype=torch.float32)
    assert statistics.steady_mean(errors) == 0
    assert statistics.shrink(3 + errors, torch.ones(400)).tolist() == pytest.approx([3] * 400, abs=0.1)
    w = on_air(noise((50, 1024)), 100)
    assert statistics.steady_image(tensor(w + 0.1j * w.conj())).item() == pytest.approx(0.1j, abs=0.01)
    assert statistics.steady_image(tensor(w.real)) is None
    assert statistics.is_uniform(torch.tensor(rng.random(30)), 4)
    assert not statistics.is_uniform(torch.tensor(rng.integers(4, size=30) / 4), 4)
    columns, amounts = tensor(noise((2, 3, 200))), tensor([[1, 2j, -3], [0, 1, 1j]])
    assert (
        statistics.regress(columns, (amounts[:, None] @ columns)[:, 0], torch.zeros(3)) - amounts
    ).abs().max() < 1e-4
