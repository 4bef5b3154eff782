"""The OFDM codec: what it finds, what it refuses, and what its fakes are."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import reformer
from reformer.channel.state import Channel
from reformer.codecs.base import Encoded, Setup
from reformer.codecs.ofdm import fit
from reformer.codecs.ofdm.codec import OfdmCodec
from reformer.codecs.ofdm.receiver import Reception
from reformer.dsp.phasors import power
from reformer.dsp.prediction import stationary_nats
from reformer.evaluation import radio
from reformer.evaluation.receivers.ofdm import tune
from tests.model.ofdm_signals import band, ofdm

PILOTS = (-20, -5, 9, 17)
RADIO = {"pilots": PILOTS, "flips": "together", "echoes": (0.2j, 0.1), "snr_db": 25, "offset": 0.002}


def fitted(x, insist=False):
    found = fit(x, Setup(torch.Generator(), insist=insist))
    return found if isinstance(found, str) else found[0]


def trained(x):
    data = reformer.Signals(np.asarray(x), np.zeros(len(x), int), ["a"])
    return reformer.train(data, steps=4, progress=False)


def fakes(model, n=24, **options):
    planar = torch.as_tensor(reformer.sample_batch(model, "a", n=n, seed=0, **options)).cpu()
    return torch.complex(planar[:, 0], planar[:, 1])


def decibels(values):
    return 10 * math.log10(float(values))


@pytest.fixture(scope="module")
def model():
    return trained(ofdm(**RADIO)[0])


@pytest.mark.parametrize(
    ("signal", "description"),
    [
        ({"fft_size": 32, "prefix": 4, "size": 4}, "32, prefix 4, 24 subcarriers of 4 points"),
        ({"fft_size": 128, "prefix": 9, "size": 64}, "128, prefix 9, 96 subcarriers of 64 points"),
        ({"fft_size": 96, "prefix": 12, "size": 8}, "96, prefix 12, 72 subcarriers of 8 points"),
        ({"carriers": np.arange(-32, 32), "size": 2}, "64, prefix 16, 64 subcarriers of 2 points"),
        ({"taper": 8, "offset": np.linspace(-0.1, 0.1, 8)}, "64, prefix 16, 48 subcarriers of 16 points"),
        ({"echoes": (0.5j, 0, 0.3)}, "64, prefix 16, 48 subcarriers of 16 points"),
        ({"size": 4, "snr_db": 5}, "64, prefix 16, 48 subcarriers of 4 points"),
    ],
)
def test_numerology_and_noise_are_found_blind(signal, description):
    x = ofdm(**signal)[0]
    codec = fitted(x)
    assert codec.describe() == f"FFT size {description}"
    noise = codec.surroundings(x).pool.samples.noise
    assert -decibels(noise.median()) == pytest.approx(signal.get("snr_db", 30), abs=1.5)
    assert (codec.nats(x) < stationary_nats(x)).all()


@pytest.mark.parametrize("flips", [None, "together", "apart"])
def test_pilots_are_found_and_sent_again(flips):
    x = ofdm(pilots=PILOTS, flips=flips)[0]
    codec = fitted(x)
    assert tuple(codec.carriers[codec.pilots.places].tolist()) == PILOTS
    assert codec.pilots.flips == (flips or "never")
    np.testing.assert_allclose(codec.pilots.values.abs(), 1.3, atol=0.02)
    encoded = codec.encode(x, 0)
    again = encoded.channel.apply(codec.decode(encoded, torch.arange(8), 1024, None), None)
    assert decibels(power(again - x)[:, 80:-80].mean()) < -27


def test_each_window_keeps_its_own_prefix_and_constellation():
    x = torch.from_numpy(reformer.make_dataset(["ofdm-256"], 10, seed=1, phase=(-3, 3), timing=(0, 1)).iq)
    codec = fitted(x)
    assert (codec.fft_size, sorted(codec.cyclic_prefix_lengths)) == (512, [64, 128])
    assert codec.carriers.tolist() == list(range(-128, 128))
    assert len(codec.constellations) >= 4 and codec.digits == 2
    encoded = codec.encode(x, 0)
    again = encoded.channel.apply(codec.decode(encoded, torch.arange(10), 1024, None), None)
    assert power(again - x).quantile(0.45, dim=1).max() < 1e-6  # a whole symbol is half a window or more


def test_oscillator_clock_and_amplifier_stay_out_of_the_noise():
    codec, count = OfdmCodec(64, [16], torch.from_numpy(band(24)), ["16qam"]), 12
    generator, keys, ones = torch.Generator().manual_seed(0), torch.arange(count), torch.ones(count)
    true = {"phase_noise": 0.006 * ones, "clock": 2e-4 * ones, "compression": 0.05 * ones}
    channel = Channel.ideal(count, timing=torch.rand(count, generator=generator), **true)
    tokens = torch.randint(16, (count, codec.token_count(1024)), generator=generator)
    own = {"cyclic_prefix_length": 16 * ones, "constellation": 0 * ones, "advance": 0 * ones}
    x = channel.wandering(
        channel.amplified(codec.decode(Encoded(tokens, channel, own), keys, 1024, None)), keys
    )
    x = x + 0.05 * torch.randn(x.shape, dtype=x.dtype, generator=generator)
    found = codec.surroundings(x).pool.samples
    for name, values in (true | {"noise": 0.05**2 * ones}).items():
        assert float(vars(found)[name].median()) == pytest.approx(float(values[0]), rel=0.25), name


def test_other_signals_are_refused_with_a_reason():
    others = reformer.make_dataset(["16qam", "2fsk", "ook"], 8, seed=0, snr_db=10)
    for x in torch.from_numpy(others.iq).split(8):
        assert isinstance(fitted(x), str)
    assert "no constellation" in fitted(ofdm(size=64, snr_db=1)[0])
    uneven = reformer.make_dataset(["ofdm-64"], 8, seed=0, sps=128.5 / 64)
    assert "about 128.5, is not whole" in fitted(torch.from_numpy(uneven.iq))


def test_fakes_demodulate_as_real_windows_do(model):
    assert (model.quality["a"].codec, model.quality["a"].verdict) == ("ofdm", "good")
    real, made = ofdm(24, seed=1, **RADIO)[0].numpy(), fakes(model).numpy()
    receiver = tune(radio.unit_power(real))
    # Boosted pilots throw that receiver off in many windows, real or fake, so its better ones are compared.
    evm, real_evm = (np.quantile(receiver.measure(x), 0.25) for x in (made, real))
    assert real_evm < -22 and evm == pytest.approx(real_evm, abs=1)
    assert radio.spectrum_distance_db(made, real) < 1


def test_prompts_length_and_temperature(model):
    codec = model.tokenizer.parts[0].codec
    channel = codec.encode(fakes(model, snr_db=15, frequency_offset=-0.05), 0).channel
    assert decibels(channel.noise.median()) == pytest.approx(-15, abs=0.5)
    assert (channel.frequency + 0.05).abs().max() < 2e-4
    assert torch.allclose(
        fakes(model, snr_db=40, phase=1), fakes(model, snr_db=40, phase=0) * np.exp(1j), atol=0.1
    )
    long = fakes(model, 1, length=1 << 20)
    assert abs(decibels(power(long).mean())) < 0.5
    assert Reception(codec, long[:, -1024:]).locked.all()
    assert fakes(model, temperature=0).isfinite().all()


@pytest.mark.parametrize("given", [64, 100, 500, 1500])
def test_a_continuation_keeps_the_symbol_clock_and_has_no_seam(model, given):
    real = ofdm(seed=2, length=1500, **RADIO)[0][:, :given]
    made = fakes(model, 8, prefix=real.numpy(), length=given + 800)
    assert torch.equal(made[:, :given], real)
    assert abs(decibels(power(made[:, given:]).mean())) < 1.5
    if given >= 500:
        r = Reception(model.tokenizer.parts[0].codec, made[:, given - 400 : given + 400])
        assert r.run.symbols.min() >= 9 and r.lock.kept.sum(1).min() >= 8
        assert decibels(r.lock.noise.median()) < -20


def test_a_saved_model_makes_the_same_fakes(model, tmp_path):
    model.save(tmp_path / "ofdm.safetensors")
    assert torch.equal(fakes(reformer.load(tmp_path / "ofdm.safetensors")), fakes(model))
    with pytest.raises(ValueError, match="out of range"):
        replace(model.tokenizer.parts[0].codec, cyclic_prefix_lengths=[64])


def test_decoding_stays_on_the_tokens_device(model):
    codec, meta = model.tokenizer.parts[0].codec, torch.device("meta")
    signal = codec.decode(codec.encode(fakes(model, 2), 0).to(meta), torch.arange(2).to(meta), 1024, None)
    assert (signal.device, signal.shape) == (meta, (2, 1024))


@settings(max_examples=15)
@given(
    st.sampled_from([32, 48, 128]),
    st.integers(4, 12),
    st.sampled_from(["bpsk", "qpsk", "8psk", "16qam", "64qam"]),
    st.floats(0, 0.999),
    st.floats(-0.1, 0.1),
)
def test_any_modem_demodulates_what_it_sends(size, prefix, constellation, timing, frequency):
    codec, one = OfdmCodec(size, [prefix], torch.from_numpy(band(size // 3)), [constellation]), torch.ones(1)
    tokens = torch.randint(
        codec.codes, (1, codec.token_count(900)), generator=torch.Generator().manual_seed(0)
    )
    channel = Channel.ideal(1, timing=timing * one, frequency=frequency * one, phase=one)
    own = {"cyclic_prefix_length": prefix * one, "constellation": 0 * one, "advance": 0 * one}
    x = channel.apply(codec.decode(Encoded(tokens, channel, own), one.long(), 900, None), None)
    encoded = codec.encode(x, 0)
    again = encoded.channel.apply(codec.decode(encoded, one.long(), 900, None), None)
    assert power(again - x)[:, size + prefix : -size - prefix].median() < 1e-5


@settings(max_examples=25)
@given(
    st.lists(
        st.sampled_from(["ofdm", "tone", "pulses", "noise", "silence", "click", "clip", "real"]),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([64, 128, 400]),
    st.sampled_from([1e-12, 1, 1e12]),
    st.integers(1, 3),
)
def test_no_finite_input_gives_an_error_or_a_nan(model, steps, length, scale, count):
    time, signal = torch.arange(length), ofdm(count, length)[0]
    changes = {
        "ofdm": lambda x: x + signal,
        "tone": lambda x: x + torch.exp(0.3j * time),
        "pulses": lambda x: x + (time % 50 < 9),
        "noise": lambda x: (
            x + torch.randn(x.shape, dtype=x.dtype, generator=torch.Generator().manual_seed(0))
        ),
        "silence": lambda x: x * (time < length // 3),
        "click": lambda x: x + 1e3 * (time == 20),
        "clip": torch.sgn,
        "real": lambda x: x.real + 0j,
    }
    x = torch.zeros_like(signal)
    for step in steps:
        x = changes[step](x)
    x = x * scale
    for codec in (model.tokenizer.parts[0].codec, fitted(x, insist=True)):
        if not isinstance(codec, str):
            encoded, found = codec.encode(x, 0), codec.surroundings(x)
            again = codec.decode(encoded, torch.arange(count), length, None)
            for values in (codec.nats(x), again, found.colour, *vars(found.pool.samples).values()):
                assert values.isfinite().all()
