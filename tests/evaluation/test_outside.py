"""The outside benchmark: its figures on a set that is easy to model, and what it keeps between runs."""

import json

import numpy as np
import pytest

import reformer
from benchmarks import outside, outside_baselines
from reformer import Signals
from reformer.evaluation.receivers.bank import Receivers


def test_a_run_is_scored_kept_and_not_repeated(tmp_path, monkeypatch, capsys):
    made = reformer.make_dataset(["qpsk", "2fsk"], 24, window=256, sps=4, snr_db=(10, 30), seed=0)
    (tmp_path / "sets").mkdir()
    Signals(made.iq, made.labels, made.classes, snr_db=made.snr_db).save(tmp_path / "sets/two.npz")

    def run(out, *options):
        fixed = "--windows 6 100 --seeds 0 --snr-floor 15 --steps 2 --classifier-steps 90"
        paths = [tmp_path / "sets", "--cache", tmp_path / "cache", "--out", tmp_path / out]
        outside.main([*map(str, paths), *fixed.split(), *options])
        (path,) = (tmp_path / out).glob("two-from-15dB/*/figures.json")  # there are not 100 windows
        return json.loads(path.read_text()), path.parent

    figures, folder = run("first")
    qpsk = figures["classes"]["qpsk"]
    assert (qpsk["windows"], qpsk["points"]) == (6, 4) and abs(qpsk["power_db"]) < 1.5
    assert qpsk["recognised"][1] > 0.9 and qpsk["evm_db"][1] < -20 and figures["arms"]["classic"] > 0.9
    assert (
        figures["classes"]["2fsk"]["eye"][1] < 0.15 and "| two-from-15dB | 6 | 1 |" in capsys.readouterr().out
    )
    training = outside_baselines.read_signals(folder / "training.npz")
    reference = outside_baselines.read_signals(next(tmp_path.glob("cache/*/seed-0/reference.npz")))
    assert training.snr_db.min() >= 15 and not np.isin(training.iq[:, 0], reference.iq[:, 0]).any()

    for name in ("fit", "choose_augmentations", "train_arm"):
        monkeypatch.setattr(outside_baselines, name, pytest.fail)
    assert "arms" not in run("second", "--quick")[0]
    monkeypatch.setattr(reformer, "train", pytest.fail)
    assert run("first")[0] == figures

    fakes = outside_baselines.read_signals(folder / "fakes.npz")
    fakes.iq *= 10
    outside_baselines.save_signals(fakes, folder / "fakes.npz")
    assert run("first", "--judge-again")[0]["classes"]["qpsk"]["verdict"] == "poor"


def test_a_label_gives_the_true_number_of_points():
    names = ["BPSK", "oqpsk", "QAM16", "32APSK", "PAM4", "OOK", "4fsk", "ofdm_qam16"]
    assert [outside.true_points(name, Receivers()) for name in names] == [2, 4, 16, 32, 4, 2, None, None]
