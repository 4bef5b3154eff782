"""`sample_batch`: its arguments, its seeds, and its agreement with the trained network."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import reformer
from reformer import sample_batch
from reformer.prior.transformer import PROMPT
from reformer.sampling import sampler
from reformer_kernels import native, reference
from reformer_kernels.weights import Draw


@pytest.fixture(params=["default_model", "nano_model"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("name", ["default_model", "nano_model", "bundled"])
def test_every_engine_has_the_trained_networks_logits(request, monkeypatch, name):
    model = request.getfixturevalue(name)
    w, labels = model.weights(torch.device("cpu")), torch.arange(len(model.classes)).repeat(2)
    tokens = torch.full((len(labels), len(w.position) or 200), -1)
    for isa in [None, *(isa for isa, runs in native.module().instruction_sets().items() if runs)]:
        monkeypatch.setenv("REFORMER_ISA", isa or "")
        logits = torch.empty(*tokens.shape, w.embed.shape[1])
        (native if isa else reference).generate(w, labels, torch.arange(len(labels)), tokens, Draw(), logits)
        expected = model.prior(labels, torch.nn.functional.pad(tokens[:, :-1], (1, 0), value=PROMPT)).detach()
        spread = float(expected[expected.isfinite()].abs().max())
        torch.testing.assert_close(logits, expected, atol=0.1 * spread if isa else 1e-3, rtol=0)
        kl = (expected.softmax(2) * (expected.log_softmax(2) - logits.log_softmax(2))).nansum(2)
        assert kl.mean() < 2e-4


def test_labels_may_be_names_indices_or_tensors(model):
    first, second = model.classes[:2]
    x = sample_batch(model, [1, 0, 1], seed=0)
    assert (x.shape, x.dtype, x.is_contiguous()) == ((3, 2, model.window), torch.float32, True)
    for labels in ([second, first, 1], torch.tensor([1, 0, 1]), np.array([second, first, second])):
        assert sample_batch(model, labels, seed=0).equal(x)
    torch.testing.assert_close(sample_batch(model, second, n=2, seed=0), x[[0, 2]], atol=1e-3, rtol=0)
    signals = reformer.sample_signals(model, 2, seed=0)
    np.testing.assert_allclose(signals.planar()[[2, 0, 3]], x, atol=1e-3)
    assert (signals.classes, signals.sample_rate) == (model.classes, model.sample_rate)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_seeds(model, backend):
    def draw(**options):
        return sample_batch(model, [0, 1], backend=backend, **options)

    torch.manual_seed(3)
    state, seeded = torch.get_rng_state(), draw(seed=2**64 - 1)
    assert torch.get_rng_state().equal(state)
    assert draw(seed=2**64 - 1).equal(seeded)
    first, second = draw(), draw()
    assert not first.equal(second)
    torch.manual_seed(3)
    assert draw().equal(first)


def test_autocast_and_a_float64_default_change_nothing(model, short_set, tmp_path):
    expected = sample_batch(model, [0, 1], n=40, seed=0)
    model.save(tmp_path / "model")
    native.unavailable.cache_clear()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
            assert sample_batch(
                reformer.load(tmp_path / "model"), [0, 1], n=40, seed=0, backend="native"
            ).equal(expected)
            again = reformer.train(short_set, model.preset, steps=1, layers=1, progress=False)
            assert reformer.decode(again, reformer.encode(again, short_set)).dtype == torch.float32
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_no_fake_repeats_across_neighbouring_seeds(default_model):
    x = torch.cat([sample_batch(default_model, [0, 1, 2], n=8, seed=seed) for seed in range(4)])
    assert torch.pdist(x.flatten(1)).min() > 1


def test_chunks_do_not_change_the_fakes(model, monkeypatch):
    whole = sample_batch(model, [0, 1], n=9, seed=0)
    monkeypatch.setitem(sampler.CHUNK_SAMPLES, "cpu", 4 * model.window)
    torch.testing.assert_close(sample_batch(model, [0, 1], n=9, seed=0), whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["waveform_model", "nano_model"])  # whose likeliest token has no tie
def test_extreme_settings_take_the_likeliest_token_or_change_nothing(request, name):
    model = request.getfixturevalue(name)

    def draw(**options):
        return sample_batch(model, 1, n=2, seed=0, **options)

    for options in ({"temperature": 1e-300}, {"top_k": 1}, {"top_p": 1e-300}):
        assert draw(**options).equal(draw(temperature=0))
    assert draw(top_k=10**30).equal(draw())
    assert not draw(temperature=1e300).equal(draw())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": "qpsk"}, r"unknown class 'qpsk'.*16qam.*2fsk"),
        ({"labels": -1}, "unknown class"),
        ({"labels": [0.5]}, "name or an index"),
        ({"labels": []}, "no labels"),
        ({"n": 0}, "n must be at least 1"),
        ({"n": -4}, "n must be at least 1"),
        ({"n": 2.5}, "whole number"),
        ({"n": 10**15}, "memory"),
        ({"temperature": float("nan")}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"seed": 2**64}, "seed"),
        ({"backend": "fast"}, "backend"),
        ({"device": "toaster"}, "device"),
        ({"device": "xpu:7"}, "device"),
        ({"snr_db": (20, 10)}, "snr_db"),
        ({"frequency_offset": 1000}, "frequency_offset"),
        ({"length": 10**9}, "length"),
        ({"prefix": torch.zeros(2, 256)}, "all zeros"),
        ({"prefix": torch.ones(2, 256), "length": 200}, "length"),
        ({"prefix": torch.ones(3, 2, 256), "n": 2}, "3 prefixes for 2"),
        ({"prefix": torch.ones(2, 256), "phase": 1}, "channel"),
    ],
)
def test_bad_arguments_name_their_cause(default_model, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        sample_batch(default_model, **{"labels": 0, **options})


@pytest.mark.parametrize("options", [{"snr_db": 10}, {"length": 256}, {"prefix": torch.ones(2, 64)}])
def test_paper_models_refuse_prompts(nano_model, options):
    with pytest.raises(ValueError, match="default preset"):
        sample_batch(nano_model, 0, **options)


def test_many_fakes_begin_with_the_few(default_model):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with torch.inference_mode():
            few, many = (sample_batch(default_model, [0, 1, 2], n=n, seed=5) for n in (20, 2100))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(many.unflatten(0, (3, -1))[:, :20].flatten(0, 1), few, atol=1e-3, rtol=0)
    assert len(many[:, 0, :8].unique(dim=0)) == len(many)


def test_threads_and_forks_give_the_same_fakes(model):
    expected = sample_batch(model, [0, 1], n=100, seed=5)
    with ThreadPoolExecutor(3) as pool:
        assert all(
            x.equal(expected)
            for x in pool.map(lambda _: sample_batch(model, [0, 1], n=100, seed=5), range(3))
        )

    def child():
        torch.testing.assert_close(sample_batch(model, [0, 1], n=100, seed=5), expected, atol=1e-3, rtol=0)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
