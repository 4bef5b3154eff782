"""Keyed carriers: their widths, shapes, messages and backgrounds, from a few whole captures."""

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy import signal
from scipy.ndimage import minimum_filter1d

import reformer
from reformer import sample_batch, sample_signals
from tests.radio import QPSK, linear, noise, one_class
from tests.transmitters import (
    as_windows,
    edges_of,
    in_air,
    keyed,
    messages_of,
    pulse_width_runs,
    recordings,
    trained,
)

ADDRESS = [1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0]
PAYLOADS = np.random.default_rng(3).integers(2, size=(5, 14))
SPUR = -0.23


def remote(index, address=ADDRESS):
    x = in_air(
        keyed(np.tile(pulse_width_runs([*address, *PAYLOADS[index]]), 4)), index, before=3000 + 150 * index
    )
    return x + 0.02 * np.exp(2j * np.pi * SPUR * np.arange(len(x)))


def bits_of(x):
    return [tuple(runs[:-1:2] > 40) for runs in messages_of(x)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """From files, so that idle air is dropped."""
    folder = tmp_path_factory.mktemp("remote")
    for index in range(len(PAYLOADS)):
        remote(index).astype(np.complex64).tofile(folder / f"{index}.cf32")
    return reformer.load_signals(folder, window=512)


@pytest.fixture(scope="module")
def model(data):
    return trained(data, steps=40)


def test_a_recording_repeats_one_new_payload_behind_the_shared_address(model):
    quality = model.quality[model.classes[0]]
    assert quality.codec == "pulses" and quality.verdict != "poor"
    fakes = recordings(model, 20, 15_000)
    for x in fakes:
        assert len(bits_of(x)) == 4 and len(set(bits_of(x))) == 1
        assert bits_of(x)[0][:12] == tuple(ADDRESS)
        widths = np.diff(edges_of(x))
        assert abs(widths[:, None] - [20, 60, 700]).min(1).max() <= 2
    assert np.mean([list(bits_of(x)[0][12:]) not in PAYLOADS.tolist() for x in fakes]) > 0.8


def test_windows_are_as_busy_as_real_ones(model, data):
    fakes = sample_signals(model, 1000, seed=0).iq
    for measure in (lambda on: on.mean(), lambda on: on.any(1).mean(), lambda on: on[:, :100].any(1).mean()):
        assert measure(abs(fakes) > 0.5) == pytest.approx(measure(abs(data.iq) > 0.5), abs=0.04)


def test_the_carrier_and_the_background_are_steady(model):
    x = recordings(model, 1, 15_000)[0]
    idle = x[: edges_of(x)[0] - 10]
    spur = abs(np.fft.fft(idle, 1 << 16)) / len(idle)
    assert (spur.argmax() / len(spur) - 1, spur.max()) == (
        pytest.approx(SPUR, abs=2e-4),
        pytest.approx(0.02, rel=0.15),
    )
    assert np.mean(abs(idle) ** 2) == pytest.approx(2 * 0.02**2, rel=0.15)
    assert np.angle(np.vdot(x[:-1], x[1:])) / (2 * np.pi) == pytest.approx(0.11, abs=1e-3)


def test_each_burst_is_annotated_where_it_is(model):
    fakes = sample_signals(model, 3, seed=0, length=15_000)
    for x, spans in zip(fakes.iq, fakes.bursts, strict=True):
        edges = edges_of(x).reshape(4, -1)
        assert spans[spans[:, 1] > spans[:, 0]] == pytest.approx(edges[:, [0, -1]], abs=2)


def test_a_fake_depends_on_its_number_alone_and_survives_the_file(model, tmp_path):
    model.save(tmp_path / "model")
    few, many = (
        sample_batch(model, 0, 3, seed=1),
        sample_batch(reformer.load(tmp_path / "model"), 0, 40, seed=1),
    )
    torch.testing.assert_close(few, many[:3], atol=1e-5, rtol=0)


def test_no_stored_tensor_of_the_wrong_shape_is_accepted(model, tmp_path):
    model.save(path := tmp_path / "model")
    with safe_open(path, "pt") as file:
        header = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for name in (name for name in tensors if name.startswith("tokenizer")):
        save_file(tensors | {name: tensors[name][None]}, path, header)
        with pytest.raises(ValueError, match="not a valid model"):
            reformer.load(path)


def test_windows_decode_from_their_tokens_and_a_prefix_goes_on(model, data):
    back = reformer.decode(model, reformer.encode(model, data[:24])).norm(dim=1).numpy()
    assert np.mean((back > 0.5) == (abs(data.iq[:24]) > 0.5)) > 0.95
    for x in recordings(model, 4, 1200, prefix=data.iq[2]):
        widths = np.diff(edges_of(x))[::2]
        assert len(widths) > 6 and np.mean(abs(widths[:, None] - [20, 60]).min(1) <= 2) > 0.8
        assert np.angle(np.vdot(x[512:-1] * (abs(x[512:-1]) > 0.5), x[513:])) / (2 * np.pi) == pytest.approx(
            0.11, abs=3e-3
        )


def test_forgotten_bits_are_in_neither_the_fakes_nor_the_file():
    models = [trained([remote(0, address)], forget_bits=True) for address in (ADDRESS, ADDRESS[::-1])]
    bits = np.array([bits_of(x)[0] for x in recordings(models[0], 100, 6000)])
    assert bits.shape == (100, 26) and abs(bits.mean(0) - 0.5).max() < 0.2
    first, second = (model.tokenizer.parts[0].bursts for model in models)
    assert first.messages.pattern.equal(second.messages.pattern)
    assert not models[0].quality["0"].fixed_content
    with pytest.raises(ValueError, match="forget_bits needs a new model"):
        trained([remote(0)], forget_bits=True, init=models[0])


def manchester(bits):
    return np.c_[bits, 1 - np.array(bits)].ravel()


def test_manchester_stays_manchester():
    chips = [manchester([1, 1, 1, 1, *ADDRESS, *payload, 0]) for payload in PAYLOADS]
    model = trained([in_air(np.repeat(each, 16), i) for i, each in enumerate(chips)])
    payloads = set()
    for x in recordings(model, 20, 4000):
        read = abs(x[edges_of(x)[0] + 8 :: 16][: len(chips[0])]) > 0.5
        assert (read[::2] != read[1::2]).all() and read[8:32:2].tolist() == ADDRESS
        payloads.add(read.tobytes())
    assert len(payloads) > 12


def test_chips_of_one_sample_at_any_level_and_timing():
    rng, preamble, replies = np.random.default_rng(0), [1, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0], []
    for _ in range(30):
        chips = np.r_[
            np.zeros(rng.integers(2400, 9600)),
            np.repeat([*preamble, *manchester(rng.integers(2, size=40))], 8),
        ]
        replies.append(chips * rng.uniform(0.4, 1) * np.exp(2j * np.pi * rng.random()))
    x = signal.lfilter(signal.windows.gaussian(17, 2.5) / 6.27, 1, np.concatenate(replies))[::8]
    model = trained([in_air(x, 0, 500, 500, 0.02, 0.01)])
    assert model.tokenizer.parts[0].codec.describe() == "on for 1 samples, off for 1"
    fakes = sample_signals(model, 1, seed=0, length=40_000)
    spans = [(start, stop) for start, stop in fakes.bursts[0] if start < stop < 40_000]
    assert len(spans) == pytest.approx(40_000 * 30 / len(x), rel=0.25)
    for start, stop in spans:
        size = abs(fakes.iq[0, start - 1 : stop + 1])
        assert stop - start == pytest.approx(96, abs=2) and size[12:16].max() < size[:5].max() / 3
        assert (
            np.convolve(size[19:-3], np.ones(4), "valid").min() > size[:5].max() / 2
        )  # never three chips off


def test_a_radar_keeps_its_chirp_its_droop_and_its_stagger():
    time, intervals = np.arange(64), np.tile([400, 430, 470], 20)
    pulse = np.exp(1j * np.pi * 0.004 * (time - 32) ** 2 - time / 200)
    x = np.concatenate([np.r_[pulse, np.zeros(interval - 64)] for interval in intervals])
    fake = recordings(trained([in_air(x, 0, 100, 0)]), 1, 12_000)[0]
    rises = edges_of(fake)[::2]
    steps = np.diff(rises)
    assert abs(steps[:, None] - [400, 430, 470]).min(1).max() <= 2 and abs(steps[3:] - steps[:-3]).max() <= 2
    template = pulse * np.exp(2j * np.pi * 0.11 * time)
    near = fake[rises[1] - 3 : rises[1] + 67]
    assert abs(np.correlate(near, template)).max() / np.linalg.norm(near) / np.linalg.norm(template) > 0.95
    assert abs(near[55:62]).mean() / abs(near[6:13]).mean() == pytest.approx(np.exp(-49 / 200), abs=0.05)


def test_an_overdriven_receiver_clips_fakes_as_often():
    x = 1.8 * np.array([remote(index)[:14_000] for index in range(2)])
    data = as_windows(x.real.clip(-1, 1) + 1j * x.imag.clip(-1, 1))
    fakes = sample_signals(trained(data), 600, seed=0).iq
    clipped = abs(fakes.real[minimum_filter1d(abs(fakes), 5) > 0.9]) == 1
    assert clipped.mean() == pytest.approx(2 / np.pi * np.arccos(1 / 1.8), abs=0.01)


def test_windows_with_no_places_get_pulses_too():
    bits = np.random.default_rng(0).integers(2, size=150)
    x = in_air(keyed(pulse_width_runs(bits, 27) + np.arange(302) % 2 * 9), 0, 0, 0)
    model = trained(one_class(x[: 32 * 512].reshape(32, 512)), steps=40)
    assert model.quality["0"].codec == "pulses"
    widths = np.concatenate([np.diff(edges_of(x))[::2] for x in sample_signals(model, 40, seed=0).iq])
    assert len(widths) > 100 and np.mean(abs(widths[:, None] - [27, 81]).min(1) <= 2) > 0.9
    with pytest.raises(ValueError, match="does not fit the pulses codec: its magnitude does not switch"):
        trained(one_class(linear(QPSK, 4, 4, 256) + noise((4, 256))), codec="pulses")


def test_a_stranger_in_one_capture_is_left_out_and_dc_stays_through_the_pulses():
    captures = [remote(index) + 0.05 for index in range(3)]
    captures[1] = np.r_[captures[1], in_air(keyed([150, 90] * 12), 9, 0) + 0.05]
    fakes = recordings(trained(captures), 12, 30_000)
    assert max(np.diff(edges_of(x))[::2].max() for x in fakes) < 63
    assert fakes[abs(fakes) > 0.5].mean() == pytest.approx(0.05, abs=0.005)


def test_two_devices_in_one_class_keep_their_own_bursts():
    slow = in_air(keyed(np.tile(pulse_width_runs(ADDRESS, 300, 9000), 3)), 0)
    part = trained([remote(0), remote(1), slow]).tokenizer.parts[0]
    assert part.bursts.schedule.capture.bincount().tolist() == [4, 4, 3]


def test_a_converters_lowest_bit_is_not_taken_for_pulses():
    hiss = signal.lfilter(np.ones(4) / 2, 1, noise((2048,), 0)) * 0.0065
    carrier = 0.7 * np.exp(2j * np.pi * 0.013 * np.arange(1024))
    counts = [np.round(128 * x.real) + 1j * np.round(128 * x.imag) for x in (hiss, carrier)]
    model = trained(as_windows([x / 128 for x in counts], 1024))
    assert "pulses" not in {part.codec.kind for part in model.tokenizer.parts}
