"""The public calls on a pretend device, which refuses mixed devices and counts operations."""

import copy
import logging

import numpy as np
import pytest
import torch

import reformer
from reformer.evaluation.classifier import fit
from reformer_kernels import backends, native
from reformer_kernels.gpu import engine
from tests.gpu.checks import PROMPTS, check_fakes
from tests.gpu.pretend import MixedDevices, pretending
from tests.model.test_bursts import time_slots
from tests.model.test_pulses import remote
from tests.transmitters import as_windows, trained

GPU = torch.device("cuda", 0)
MOST_OPERATIONS = 200  # for a class, however many fakes
EVERY_PROMPT = PROMPTS["noise"] | PROMPTS["propagation"]


@pytest.fixture(scope="module")
def models(default_model, waveform_model):
    pulses = trained([remote(0), remote(1)], codec="pulses")
    bursts = trained(as_windows([time_slots(0, 5)]), codec="fsk")
    pulses.sample_rate = bursts.sample_rate = 1e6
    assert pulses.tokenizer.parts[0].burst_length and bursts.tokenizer.parts[0].burst_length
    chosen = {kind: (default_model, label) for label, kind in enumerate(["linear", "fsk", "ofdm"])}
    chosen |= {"waveform": (waveform_model, 0), "pulses": (pulses, 0), "bursts": (bursts, 0)}
    for kind, (model, label) in chosen.items():
        assert model.tokenizer.main_part(label).codec.kind == kind.replace("bursts", "fsk")
    return chosen


@pytest.fixture(params=["linear", "fsk", "ofdm", "waveform", "pulses", "bursts"])
def case(request, models):
    model, label = models[request.param]
    return copy.copy(model), label  # without the weights of an earlier pretend device


def test_the_pretend_device_refuses_what_a_true_one_does():
    with pretending() as pretend:
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        assert (there[1:] * here[0]).device == there[torch.tensor([0])].device == pretend.device
        assert there.cpu().is_cpu and pretend.operations.total() == 4
        for mixed in (
            lambda: there + here,
            lambda: here[there.long()],
            there.numpy,
            lambda: here.add_(there[0]),
        ):
            with pytest.raises(MixedDevices):
                mixed()
    with pretending("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(1, device="mps").double()


@pytest.mark.parametrize("options", PROMPTS.values(), ids=PROMPTS)
def test_every_codec_and_prompt_gives_the_cpus_fakes(case, options):
    check_fakes(case[0], GPU, 2, [case[1]], pretending, **options)


@pytest.mark.parametrize("options", [{}, PROMPTS["noise"], EVERY_PROMPT], ids=["plain", "noise", "all"])
def test_a_class_takes_few_operations_however_many_fakes_and_samples(case, options):
    model, label = case
    with pretending() as pretend:
        reformer.sample_batch(model, label, device="cuda", **options)  # checks the kernels, moves the weights
        pretend.operations.clear()
        reformer.sample_batch(model, label, 3, seed=0, length=700, device="cuda", **options)
    assert 0 < pretend.operations["launch"] < pretend.operations.total() <= MOST_OPERATIONS


def test_a_continuation_and_recorded_facts_are_the_cpus(case):
    model, label = case
    real = reformer.sample_batch(model, label, seed=1, device="cpu", snr_db=25)[0]
    for options in ({"prefix": real[:, :256], "temperature": 0}, {"length": 700, "temperature": 0}):
        expected = reformer.sample_signals(
            model, 1, label, seed=0, device="cpu", backend="reference", **options
        )
        with pretending():
            found = reformer.sample_signals(copy.copy(model), 1, label, seed=0, device="cuda", **options)
        assert abs(found.iq - expected.iq).max() < 0.02 * abs(expected.iq).max()
        assert found.snr_db == pytest.approx(expected.snr_db, abs=0.1)


def test_scenes_are_the_cpus(models):
    options = {"n": 2, "length": 4096, "sample_rate": 4e6, "signals": 2, "seed": 0}
    for model, _ in (models["linear"], models["pulses"]):
        expected = reformer.sample_scenes(model, device="cpu", **options)
        with pretending():
            found = reformer.sample_scenes(copy.copy(model), device="cuda", **options)
        assert abs(found.iq - expected.iq).max() < 1e-3 * abs(expected.iq).max()


@pytest.mark.parametrize(
    ("preset", "device"), [("default", "cuda:0"), ("paper-nano", "cuda:0"), ("paper-nano", "mps")]
)
def test_a_device_does_not_change_the_recipe(short_set, preset, device):
    options = {"codec": "waveform"} if preset == "default" else {"layers": 1}
    data, options = short_set[::4], options | {"steps": 3, "progress": False}
    expected = reformer.train(data, preset, device="cpu", **options)
    with pretending(device) as pretend:
        model = reformer.train(data, preset, device=device, **options)
        assert pretend.operations["native_layer_norm"] and model.weights(torch.device("cpu")).prompt.is_cpu
        assert reformer.sample_batch(model, 0, device=device).device == pretend.device
    for stage, curve in expected.history.items():
        assert np.array(model.history[stage]) == pytest.approx(np.array(curve), rel=1e-3)


def test_the_papers_decoder_runs_on_the_device(nano_model):
    check_fakes(copy.copy(nano_model), GPU, 1, [0], pretending)


def test_a_classifier_trains_on_the_device_and_comes_home(short_set):
    expected = fit(short_set, steps=3, device="cpu").logits(short_set)
    with pretending() as pretend:
        classifier = fit(short_set, steps=3, device="cuda")
        assert classifier.logits(short_set) == pytest.approx(expected, abs=1e-3)
        assert pretend.operations["native_batch_norm"] and classifier.network.head.weight.is_cpu


def test_with_no_device_only_a_large_job_goes_to_the_gpu(bundled, monkeypatch):
    with pretending() as pretend:
        reformer.sample_batch(copy.copy(bundled), 0, 128, length=64)
        monkeypatch.setattr(reformer.sampling.placement, "WORTH_A_GPU", 1e-9)
        reformer.sample_batch(copy.copy(bundled), 0, 127, length=64)
        assert not pretend.operations.total()
        assert reformer.sample_batch(copy.copy(bundled), 0, 128, length=64).is_cpu
        assert pretend.operations["launch"]


def test_without_kernels_the_cpu_engine_makes_the_fakes_and_says_so_once(bundled, monkeypatch, caplog):
    expected = reformer.sample_batch(bundled, 0, 2, seed=0, device="cpu")
    backends.say_once.cache_clear()
    with pretending() as pretend, caplog.at_level(logging.WARNING):
        monkeypatch.setattr(engine, "unavailable", lambda device: "the CUDA kernels are not built")
        for _ in range(2):
            found = reformer.sample_batch(copy.copy(bundled), 0, 2, seed=0, device="cuda")
        assert found.device == pretend.device and found.cpu().equal(expected)
        assert pretend.operations.total() < 10
        assert ["CPU engine, since the CUDA kernels are not built" in said for said in caplog.messages] == [
            True
        ]
        with pytest.raises(ValueError, match="not built"):
            reformer.sample_batch(bundled, 0, device="cuda", backend="native")

        monkeypatch.setattr(native, "unavailable", lambda: "it was not built")  # as on Windows
        found = reformer.sample_batch(copy.copy(bundled), 0, 2, seed=0, length=64, device="cuda")
        assert pretend.operations.total() > 1000
        monkeypatch.undo()
    assert torch.allclose(found, reformer.sample_batch(bundled, 0, 2, seed=0, length=64), atol=1e-4)
