"""Which device a call takes, and what it says of one that does not work."""

import logging
import os
from unittest.mock import patch

import pytest
import torch

import reformer
from reformer import ranks
from reformer.sampling.placement import core_seconds


@pytest.fixture
def gpu_that_raises(monkeypatch):
    def install(message):
        def fail(device, process):
            raise RuntimeError(message)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(ranks, "_tried", fail)

    ranks._default_gpu.cache_clear()
    yield install
    ranks._default_gpu.cache_clear()


def test_a_gpu_that_this_torch_cannot_run_is_left_alone_and_named_once(gpu_that_raises, caplog):
    gpu_that_raises("CUDA error: no kernel image is available\nFor debugging consider...")
    with caplog.at_level(logging.WARNING):
        assert ranks.pick_device(None) == ranks.pick_device(None) == torch.device("cpu")
    assert ["no kernel image" in said and "debugging" not in said for said in caplog.messages] == [True]


def test_torchs_advice_to_a_forked_worker_reaches_the_user(gpu_that_raises, bundled):
    gpu_that_raises("Cannot re-initialize CUDA in forked subprocess. You must use the 'spawn' start method")
    with pytest.raises(ValueError, match="'spawn' start method"):
        reformer.FakeDataset(bundled, device="cuda")


def test_a_device_must_compute_to_pass():
    with pytest.raises(ValueError, match="'meta' is unknown or not available"):
        ranks.pick_device("meta")


def test_the_estimate_grows_with_the_job_and_knows_which_classes_need_the_transformer(bundled, nano_model):
    assert core_seconds(bundled, [0], 2000, 1024) == pytest.approx(4 * core_seconds(bundled, [0], 1000, 512))
    assert core_seconds(nano_model, [0], 1000, 1024) > 10 * core_seconds(bundled, [0], 1000, 1024)


CALLS = {
    "load": lambda model, data: reformer.sample_batch(reformer.load(), 0, seed=0).numpy(),
    "sample_signals": lambda model, data: (
        reformer.sample_signals(model, 2, seed=0, snr_db=9, doppler=1e-3).iq
    ),
    "FakeDataset": lambda model, data: next(iter(reformer.FakeDataset(model, data, seed=0)))[0].numpy(),
    "sample_scenes": lambda model, data: (
        reformer.sample_scenes(model, 1, length=4096, sample_rate=4e6, seed=0).iq
    ),
    "decode": lambda model, data: reformer.decode(model, reformer.encode(model, data[:2])).numpy(),
    "make_dataset": lambda model, data: reformer.make_dataset(["qpsk"], 2, seed=0, snr_db=9, multipath=1).iq,
    "train": lambda model, data: (
        reformer.train(data[:4], codec="waveform", steps=1, progress=False).prior.weights().up.numpy()
    ),
    "gain": lambda model, data: reformer.gain(
        data[::2], seeds=1, classifier_steps=1, generator=lambda real, seed: real
    ).per_seed["both"],
    "evaluate": lambda model, data: reformer.evaluate(data[:12], data[12:24], steps=1).spectrum_distance_db,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_neither_a_default_device_nor_a_lack_of_posix_changes_a_result(call, default_model, noisy_set):
    expected = call(default_model, noisy_set)
    with torch.device("meta"), patch.object(os, "sysconf", None):
        assert call(default_model, noisy_set) == pytest.approx(expected)
