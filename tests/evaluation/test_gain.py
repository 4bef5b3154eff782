"""`gain`: fair arms, no leak, and a verdict that follows the evidence."""

import copy
import json
import sys

import numpy as np
import pytest
import torch

from reformer import Signals, gain, make_dataset
from reformer.evaluation.gain import choose_augmentations, train_arm, training_fakes
from reformer.quality import Quality


class Spectral(torch.nn.Linear):
    """A user's classifier, quick to train: linear in the magnitude spectrum."""

    def __init__(self, classes, window):
        super().__init__(window, classes)
        torch.nn.init.zeros_(self.weight)

    def forward(self, x):
        return super().forward(torch.fft.fft(torch.complex(x[:, 0], x[:, 1])).abs())


def tones(seed, n, snr_db=(0,)):
    """Class "up" has a tone on a random positive frequency, and "down" on a negative one."""
    rng = np.random.default_rng(seed)
    labels, snr = np.repeat([0, 1], n), rng.choice(snr_db, 2 * n)
    bins = rng.integers(1, 32, 2 * n) * (1 - 2 * labels)
    noise = rng.normal(size=(2 * n, 128)).view(complex) * 10 ** (-snr[:, None] / 20) / 2**0.5
    iq = np.exp(2j * np.pi * np.outer(bins, np.arange(64)) / 64) + noise
    return Signals(iq / 8, labels, ["up", "down"], snr_db=snr)


def run(data, generator, **options):
    return gain(data, generator=generator, **{"classifier": Spectral, "classifier_steps": 60, **options})


def test_fakes_that_bring_new_information_help(tmp_path):
    result = run(tones(0, 6, [10]), lambda _, seed: tones(10 + seed, 300), test=tones(1, 300, [-20, 10]))
    assert result.helps and result.verdict.startswith("Fakes beat") and result.verdict in str(result)
    assert result.per_snr[10]["fakes"].mean > 0.95 > 0.7 > result.per_snr[-20]["fakes"].mean
    assert result.arms["fakes"].mean == pytest.approx(np.mean(result.per_seed["fakes"]))
    result.save(tmp_path / "gain.json")
    assert json.loads((tmp_path / "gain.json").read_text())["margin"]["low"] == result.margin.low


def test_copies_do_not_help_and_the_generator_never_sees_a_test_recording():
    data, seen = tones(0, 60), []
    data = Signals(data.iq, data.labels, data.classes, recording=np.arange(120) // 6)
    result = run(data, lambda train, seed: seen.append(train) or train)
    assert not result.helps and result.verdict.startswith("Fakes do not beat") and not result.per_snr
    assert [np.unique(train.recording, return_counts=True)[1].tolist() for train in seen] == [[6] * 14] * 3
    assert len({tuple(train.recording) for train in seen}) == 3


def test_one_seed_claims_nothing():
    result = run(tones(0, 6), lambda _, seed: tones(9, 100), test=tones(1, 50), seeds=1)
    assert not result.helps and "too few" in str(result)


def test_augmentations_that_change_the_label_are_left_out():
    chosen = choose_augmentations(tones(0, 200, [10]), classifier=Spectral, steps=200)
    assert {"rotation", "time shift"} <= set(chosen) and not {"conjugation", "reversal"} & set(chosen)


def test_arms_take_equal_steps_and_real_windows_keep_their_share():
    batches = []

    class Spy(Spectral):
        def forward(self, x):
            batches.append(x[:, 0, 0])
            return super().forward(x)

    real = Signals(np.ones((2, 8), complex), ["a", "b"])
    fakes = Signals(np.zeros((500, 8), complex), ["b", "a"] * 250)
    for extra, share in ((None, 1), (fakes, 0.25)):
        batches.clear()
        train_arm(real, extra, classifier=Spy, steps=50)
        assert len(batches) == 50 and torch.cat(batches).mean() == pytest.approx(share, abs=0.04)


def test_unusable_input_is_refused_before_a_generator_is_trained():
    data = tones(0, 5)
    for bad, options, cause in [
        (make_dataset(["qpsk"], 5, window=64), {}, "two classes"),
        (tones(0, 1), {}, "too few windows"),
        (data, {"test": data}, "also in the training data"),
        (data, {"seeds": 0}, "seeds must be at least 1"),
        (data, {"classifier_steps": 0}, "steps must be at least 1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(bad, pytest.fail, **options)
    with pytest.raises(TypeError, match="builds a module"):
        run(data, pytest.fail, classifier=Spectral(2, 64))


def test_equal_and_overlapping_windows_with_meaningless_labels_score_chance():
    stream = np.random.default_rng(0).normal(size=8000).view(complex)
    sliding = np.lib.stride_tricks.sliding_window_view(stream, 64)[::16][:240]
    data = Signals(np.repeat(sliding, 3, 0), np.arange(720) // 360)
    result = gain(data, generator=lambda train, seed: train[:1], seeds=1, classifier_steps=60)
    assert result.arms["real only"].mean < 0.7


def test_test_windows_that_an_arm_would_train_on_are_left_out():
    data, test = tones(0, 20), tones(1, 20)
    leaky = Signals.concatenate([test, data[:5]])
    result = run(data, lambda train, seed: Signals.concatenate([train, test[:3]]), test=leaky, seeds=1)
    assert "Left out 8 test windows" in str(result)
    with pytest.raises(ValueError, match="among the fakes"):
        run(data, lambda train, seed: test, test=test, seeds=1)


def test_near_copies_and_marked_fakes_are_named():
    data = make_dataset(["qpsk", "16qam"], 20, window=128, seed=0)
    test = Signals(data.iq * np.exp(1j), data.labels, data.classes, synthetic=np.arange(40) % 20 < 4)
    notes = " ".join(run(data, lambda train, seed: train, test=test, seeds=1, classifier_steps=2).notes)
    assert "nearly repeat" in notes and "Left out 8 of the test signals" in notes


def test_a_carrier_that_gives_the_class_away_is_named():
    result = run(tones(0, 60, [10]), lambda train, seed: train, seeds=1, classifier_steps=2)
    assert list(result.shortcuts) == ["carrier offset"] and "by carrier offset (" in str(result)


@pytest.mark.parametrize("poor", [[], ["2fsk"], ["16qam", "2fsk", "ofdm-64"]])
def test_real_windows_stand_in_for_a_poor_class(default_model, noisy_set, poor):
    model = copy.copy(default_model)
    model.quality = {
        name: Quality("waveform", "poor" if name in poor else "doubtful", "") for name in model.classes
    }
    added = training_fakes(model, noisy_set, 30, 0)
    for label, name in enumerate(added.classes):
        real = np.isin(added.iq[added.labels == label, 0], noisy_set.iq[:, 0])
        assert real.tolist() == [name in poor] * 30


def test_prompts_reach_the_fakes_and_the_classic_arm(default_model, noisy_set, monkeypatch):
    module, extras = sys.modules[gain.__module__], []
    monkeypatch.setattr(module, "train_model", lambda *_, **__: default_model)
    monkeypatch.setattr(module, "choose_augmentations", lambda *_, **__: ())
    monkeypatch.setattr(
        module,
        "train_arm",
        lambda real, extra, *a, **k: extras.append(extra) or train_arm(real, extra, *a, **k),
    )
    options = {"channel": "pooled", "frequency_shift": 0.2, "sample_rate": 2e6, "snr_db": 10}
    result = gain(noisy_set, classifier=Spectral, classifier_steps=2, seeds=1, n=8, **options)
    assert "same prompts" in str(result) and extras[0] is None
    for extra in extras[1:]:
        turn = np.angle(np.sum(extra.iq[:, 1:] * extra.iq[:, :-1].conj())) / (2 * np.pi)
        assert len(extra) == 24 and turn == pytest.approx(0.2, abs=0.01)
