"""`train`: presets, awkward data, resuming and fine-tuning."""

import logging
import signal
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import reformer
from reformer import Signals, make_dataset, sample_batch, sample_signals
from reformer.codecs.vqvae.quantizers import QUANTIZERS, Quantizer
from reformer.evaluation.evm import evm_db, points_of
from reformer.prior.transformer import PROMPT, Prior, PriorConfig
from reformer.training import loop
from reformer_kernels import native, reference
from reformer_kernels.weights import Draw


def train(data, *args, **options):
    return reformer.train(data, *args, **{"steps": 3, "progress": False, **options})


def same(first, second, tmp_path):
    for name, model in (("a", first), ("b", second)):
        model.save(tmp_path / name, overwrite=True)
    return (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_paper_nano_has_the_papers_sizes():
    data = make_dataset(n=2, seed=0)
    model = train(data, "paper-nano", steps=1)
    assert reformer.encode(model, data).ids.shape == (12, 512)
    assert model.tokenizer.parts[0].codec.network.quantizer.codebook.shape == (128, 64)
    assert model.prior.head.equal(model.prior.embed)
    assert sum(p.numel() for p in model.prior.parameters()) - model.prior.head.numel() == pytest.approx(
        36e3, rel=0.03
    )


def test_monai_gives_the_same_logits_as_our_engine(short_set):
    if not find_spec("monai"):
        pytest.skip("needs the monai extra")
    from reformer.prior.monai_net import MonaiPrior

    config = PriorConfig(3, 8, 64, 6, (128,), 40, relative=False, final_norm=False)
    torch.manual_seed(0)
    monai, prior = MonaiPrior(config), Prior(config)
    for parameter in monai.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    monai.give_to(prior)
    labels, tokens, logits = torch.arange(6), torch.full((6, 40), -1), torch.empty(6, 40, 128)
    native.generate(prior.weights(), labels, labels, tokens, Draw(), logits)
    theirs = monai.net(torch.cat([128 + labels[:, None], tokens[:, :-1]], 1))[..., :128]
    assert (logits - theirs).square().mean().sqrt() < 0.02 * theirs.std()  # the engine rounds to bytes
    reference.generate(prior.weights(), labels, labels, tokens, Draw(), logits)
    torch.testing.assert_close(logits, theirs, atol=1e-4, rtol=0)

    model = train(short_set, "paper-monai", layers=1, steps=20)
    curve = model.history["prior"]
    assert curve[-1][2] < curve[0][2]
    assert train(short_set, init=model, steps=1).history["prior"][0][1] < curve[0][1]
    assert sample_batch(model, 0).shape == (1, 2, 128)


@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_each_quantizer_learns_to_reconstruct(short_set, quantizer):
    model = train(short_set, "paper-nano", quantizer=quantizer, layers=1, heads=1, steps=60)
    back = reformer.decode(model, reformer.encode(model, short_set)).numpy()
    assert np.square(back - short_set.planar()).mean() < 0.2 * np.square(short_set.planar()).mean()
    assert train(short_set, quantizer=quantizer).codes[0] == 2


def test_dead_codes_move_next_to_the_commonest():
    quantizer = Quantizer("ema", 4, 3)
    quantizer.usage = torch.tensor([0.7, 0.29, 0.01, 0.1])
    before = quantizer.codebook.clone()
    quantizer.revive(torch.Generator().manual_seed(0))
    assert 0 < (quantizer.codebook[2] - before[0]).norm() < 0.1
    assert quantizer.codebook[[0, 1, 3]].equal(before[[0, 1, 3]])


def test_the_prior_is_causal_and_sees_only_its_span():
    torch.manual_seed(0)
    prior = Prior(PriorConfig(1, 2, 8, 1, (5,), 10, relative=True))
    prior.head.data.normal_()
    inputs = torch.randint(5, (1, 150)).repeat(2, 1)
    inputs[1, 60] = PROMPT
    logits = prior(torch.zeros(2, dtype=torch.long), inputs)
    assert ((logits[0] - logits[1]).abs().amax(1) > 1e-7).nonzero().flatten().tolist() == list(range(60, 70))


@pytest.mark.parametrize("preset", ["default", "paper-nano"])
def test_a_seed_repeats_the_model_and_leaves_torchs_state_alone(short_set, tmp_path, preset):
    state = torch.get_rng_state()
    first, second, other = (train(short_set, preset, seed, layers=1) for seed in (1, 1, 2))
    assert torch.get_rng_state().equal(state)
    assert same(first, second, tmp_path) and not same(first, other, tmp_path)


@pytest.mark.parametrize(("preset", "stop"), [("default", 15), ("paper-nano", 7), ("paper-nano", 36)])
def test_a_run_resumed_after_ctrl_c_ends_with_the_same_model(short_set, tmp_path, monkeypatch, preset, stop):
    options, step, calls = {"steps": 24, "layers": 1}, loop._step, []

    def counted(*args):
        calls.append(args)
        if len(calls) == stop:
            signal.raise_signal(signal.SIGINT)
        return step(*args)

    unbroken = train(short_set, preset, **options)
    monkeypatch.setattr(loop, "_step", counted)
    with pytest.raises(KeyboardInterrupt):
        train(short_set, preset, checkpoint=tmp_path / "run", **options)
    with pytest.raises(ValueError, match="other data or settings"):
        train(short_set[1:], preset, checkpoint=tmp_path / "run", **options)
    assert same(train(short_set, preset, checkpoint=tmp_path / "run", **options), unbroken, tmp_path)
    assert len(calls) == 24 * len(unbroken.history)


def test_a_checkpoint_belongs_to_the_model_that_was_fine_tuned(short_set, tmp_path, monkeypatch):
    monkeypatch.setattr("reformer.training.run.CHECKPOINT_SECONDS", 0)
    first, second = (train(short_set, seed=seed, quantizer="nearest") for seed in (0, 1))
    assert not train(short_set, init=first, checkpoint=tmp_path / "run").tokenizer.parts[0].codec.stochastic
    with pytest.raises(ValueError, match="other data or settings"):
        train(short_set, init=second, checkpoint=tmp_path / "run")


def test_divergence_keeps_the_last_good_weights(short_set, monkeypatch, caplog):
    step = loop._step

    def spoil(stage, number):
        if number == 14:
            next(stage.module.parameters()).data.fill_(torch.nan)
        return step(stage, number)

    monkeypatch.setattr(loop, "_step", spoil)
    with caplog.at_level(logging.WARNING):
        model = train(short_set, "paper-nano", steps=30, layers=1)
    assert sum("diverged at step 14" in message for message in caplog.messages) == 2
    assert [point[0] for point in model.history["prior"]] == [10]
    assert sample_batch(model, 0).isfinite().all()


def test_minutes_end_a_run_that_has_no_step_limit(short_set):
    assert train(short_set, "paper-nano", steps=None, minutes=0.01, layers=1).history["prior"]


def awkward(kind):
    data = make_dataset(
        ["qpsk", "2fsk"],
        100 if kind == "imbalanced" else 6,
        window=255 if kind == "odd" else 128,
        seed=0,
        snr_db=20,
    )
    changes = {
        "tiny": lambda x: x * 1e-6,
        "huge": lambda x: x * 3e4,
        "clipped": lambda x: np.clip(x.view(np.float32), -0.3, 0.3).view(np.complex64),
        "real-valued": lambda x: x.real + 0j,
        "constant": lambda x: np.ones_like(x),
        "silent windows": lambda x: x * (np.arange(len(x)) % 3 > 0)[:, None],
    }
    rows = {"one class": slice(6), "one window": slice(7), "single": slice(1), "imbalanced": slice(101)}
    return Signals(changes.get(kind, np.asarray)(data.iq), data.labels, data.classes)[
        rows.get(kind, slice(None))
    ]


@pytest.mark.parametrize(
    "kind",
    [
        "tiny",
        "huge",
        "clipped",
        "real-valued",
        "constant",
        "silent windows",
        "one class",
        "one window",
        "single",
        "imbalanced",
        "odd",
    ],
)
@pytest.mark.parametrize("preset", ["default", "paper-nano"])
def test_awkward_data_gives_fakes_at_its_scale(tmp_path, preset, kind):
    data = awkward(kind)
    train(data, preset, layers=1).save(tmp_path / "model")
    fakes = sample_signals(reformer.load(tmp_path / "model"), 20, seed=0)
    assert (fakes.window, len(fakes.classes)) == (data.window, len(set(data.labels)))
    for label in set(data.labels):
        ratio = abs(fakes.iq[fakes.labels == label]).max() / abs(data.iq[data.labels == label]).max()
        assert (0.7 if preset == "default" else 0.05) < ratio < 2.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "big"}, "paper-nano"),
        ({"quantizer": "round"}, "stochastic"),
        ({"steps": 0}, "steps"),
        ({"minutes": float("nan")}, "minutes"),
        ({"heads": 5}, "multiple of heads"),
        ({"width": 10**6}, "width"),
        ({"checkpoint": "no/such/folder/run"}, "cannot write"),
        ({"data": np.ones((4, 256))}, "Signals"),
        ({"data": Signals(np.zeros((4, 256), complex), [0] * 4, ["quiet"])}, "'quiet' is all zeros"),
        ({"data": Signals(np.ones((4, 64), complex), [0] * 4)}, "128 to 4096"),
    ],
)
def test_bad_arguments_name_their_cause(short_set, options, cause):
    with pytest.raises((ValueError, TypeError, OSError), match=cause):
        train(**{"data": short_set, **options})


def test_fine_tuning_adds_a_class_and_keeps_the_old_ones(default_model, nano_model):
    before = sample_batch(default_model, [0, 1, 2], seed=0)
    model = train(make_dataset(["8psk"], 10, window=512, seed=0, snr_db=30), init=default_model, steps=20)
    assert (model.classes, model.sample_rate) == ([*default_model.classes, "8psk"], 1e6)
    assert model.quality["2fsk"] == default_model.quality["2fsk"] and model.quality["8psk"].windows == 10
    assert sample_batch(default_model, [0, 1, 2], seed=0).equal(before)
    fakes = sample_signals(model, 10, seed=0)
    assert np.median(evm_db(fakes.iq[:10], points_of("16qam"))) < -22
    assert np.median(evm_db(fakes.iq[30:], points_of("8psk"))) < -32
    assert model.history["prior"][0][1] < default_model.history["prior"][0][1] + 0.3

    paper = train(make_dataset(["qpsk", "bpsk"], 4, window=128, seed=0), init=nano_model, steps=1)
    assert paper.classes == ["bpsk", "2fsk", "qpsk"]
    assert (paper.prior.position - nano_model.prior.position).abs().max() < 0.01
