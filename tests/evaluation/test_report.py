"""`evaluate` as a whole: what it makes of good and bad fakes, small sets, and its three outputs."""

import json
import math
import re

import numpy as np
import pytest
import torch

import reformer
from reformer import Signals, evaluate, make_dataset
from reformer.evaluation import plots, radio, receiver_plots

CLASSES = ["4ask", "8pam", "16psk", "2fsk"]


def signals(seed, n=150, classes=CLASSES, window=256):
    return make_dataset(classes, n, window=window, seed=seed, sps=4, snr_db=30)


@pytest.fixture(scope="module")
def fresh():
    return evaluate(signals(0), signals(1, classes=CLASSES[::-1]), steps=120)


def test_fresh_signals_pass_in_any_class_order(fresh):
    assert fresh.classes == CLASSES
    for column in (fresh, fresh.held_out):
        assert column.top_f1 > 0.9 and column.copy_rate < 0.02
        assert column.accuracy > 0.97 and column.transfer_accuracy > 0.97 and column.discriminator < 0.62
        assert column.per_class["16psk"].evm_db == pytest.approx(-36, abs=1)
    assert {type(value) for value in vars(fresh.per_class["2fsk"]).values()} == {float}


def test_matched_noise_fails_all_but_the_spectrum(fresh):
    noise = fresh.noise
    assert noise.top_f1 < 0.5 and noise.discriminator > 0.95 and noise.evm_db > -15
    assert noise.spectrum_distance_db < 1 and abs(noise.level_db) < 0.01


def test_a_collapsed_generator_fails():
    collapsed = signals(1, 3)[np.arange(300) % 12]
    collapsed.iq += 0.003 * np.random.default_rng(0).normal(size=collapsed.iq.shape)
    report = evaluate(signals(0, 80), collapsed, steps=60)
    assert report.top_f1 < 0.5 and report.accuracy > 0.9


def test_swapped_labels_and_a_dropped_class_show():
    fakes = signals(1, 60, CLASSES[:3])
    report = evaluate(signals(0, 80), Signals(fakes.iq, fakes.labels, ["8pam", "4ask", "16psk"]), steps=60)
    assert report.accuracy == pytest.approx(1 / 3, abs=0.05) and report.confusion[0][1] > 55
    assert report.per_class["2fsk"].diversity == 0 and report.top_f1 < 0.5
    assert "No fakes, which counts as no diversity: 2fsk." in report.notes


def test_copies_are_sought_in_train_or_else_in_real():
    real, train = (signals(seed, 20, ["qpsk", "16qam"]) for seed in (0, 1))
    copies = Signals(3j * np.roll(train.iq, 40, 1)[:, ::-1].conj(), train.labels, train.classes)
    in_train, in_real = evaluate(real, copies, train=train, steps=1), evaluate(train, copies, steps=1)
    assert (in_train.copy_rate, in_train.held_out.copy_rate, in_train.copies_sought_in) == (1, 0, "train")
    assert (in_real.copy_rate, in_real.held_out.copy_rate, in_real.copies_sought_in) == (1, 0, "real")


@pytest.mark.parametrize(("n", "classes", "scale"), [(1, CLASSES, 1e-6), (3, ["qpsk"], 3e4), (3, CLASSES, 0)])
def test_small_and_silent_sets_say_too_few(n, classes, scale):
    real, fakes = (signals(seed, n, classes, 129) for seed in (0, 1))
    real.iq *= scale
    fakes.iq *= scale
    report = evaluate(real, fakes, steps=2)
    assert math.isnan(report.top_f1) and report.copy_rate == 0
    assert re.search(r"Top-F1 on features +too few", str(report))


def test_sets_that_cannot_be_compared_are_refused():
    real = signals(0, 2)
    for fakes, cause in [
        (signals(0, 2, window=128), "windows of 128"),
        (signals(0, 2, ["ook"]), "'ook' is not among"),
        (real[:0], "no windows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            evaluate(real, fakes)
    with pytest.raises(TypeError, match="must be Signals"):
        evaluate(real, real.iq)
    with pytest.raises(ValueError, match="given for 'modem'"):
        evaluate(real, real, modulations={"modem": "qpsk"})


def test_json_is_strict_and_holds_the_figures(fresh, tmp_path):
    fresh.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert (saved["top_f1"], saved["noise"]["accuracy"]) == (fresh.top_f1, fresh.noise.accuracy)
    assert saved["per_class"]["2fsk"]["evm_db"] is None
    with pytest.raises(FileExistsError):
        fresh.save(tmp_path / "report.json")
    with pytest.raises(ValueError, match="must end in"):
        fresh.save(tmp_path / "report.pdf")


def test_names_stay_text_and_the_page_needs_nothing_else(tmp_path):
    names = ["<b>$\\oops$", "[red]\x1b[2J 無線"]
    data = Signals(signals(0, 4, CLASSES[:2]).iq, [0] * 4 + [1] * 4, names)
    state = torch.get_rng_state()
    report = evaluate(data, data, steps=1, modulations={names[0]: "4ask"})
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$" in page and names[0] not in page and "無線" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "[red]" in str(report) and "\x1b" not in str(report)
    assert report.per_class[names[0]].evm_db < -30 and torch.equal(state, torch.get_rng_state())


def test_a_model_adds_reconstructions_codebook_usage_and_losses(tmp_path):
    real = signals(0, 12, ["qpsk", "2fsk"], 128)
    model = reformer.train(real, preset="paper-nano", steps=2, layers=1)
    report = evaluate(real[real.labels == 1], model, steps=1)
    assert report.classes == ["2fsk"] and report.windows == {"2fsk": 100}
    usage = report.model.codebook_usage["2fsk"]
    assert len(usage["real"]) == model.codes[1] and sum(usage["fakes"]) == 100 * 64
    assert report.model.error_db > -10  # the tokenizer has learned nothing yet
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Codebook usage" in page and "Loss curves" in page


def test_constellations_show_symbols_where_the_modulation_is_known():
    real = make_dataset(["qpsk", "2fsk"], 4, seed=0, phase=(0, 6.28), timing=(0, 2))
    panels = plots.constellations({"real": real, "fakes": real[4:]}).axes
    assert [len(axes.lines) for axes in panels] == [1, 1, 0, 1]
    np.testing.assert_allclose(abs(panels[0].lines[0].get_xydata()), 0.5**0.5, atol=0.01)
    np.testing.assert_array_equal(panels[3].lines[0].get_xdata(), real.iq[4:].real.ravel())


def test_the_report_opens_with_the_worst_class_and_hides_raw_top_f1(tmp_path):
    real, fakes = (make_dataset(["qpsk", "2gfsk"], 20, window=512, seed=seed, snr_db=25) for seed in (0, 1))
    fakes.iq[20:] = radio.matched_noise(fakes).iq[20:]
    report = evaluate(real, fakes, steps=1)
    assert [(name, each.verdict) for name, each in report.verdicts.items()] == [
        ("2gfsk", "poor"),
        ("qpsk", "good"),
    ]
    assert report.per_class["2gfsk"].eye_error > 0.4 > 0.15 > report.held_out.eye_error
    assert str(report).startswith("2gfsk: poor, the FSK eye differs (eye error 0.")
    for suffix in ("html", "json"):
        report.save(tmp_path / f"report.{suffix}")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.index("the FSK eye differs") < page.index("as real in") < page.index("Accuracy")
    assert "Found in the real signals: 2-level FSK at 1" in page
    assert "<h2>Eyes" in page and "<h2>Frequency" in page and "<h2>Pulse" not in page
    assert "on raw I/Q" not in page + str(report) and 0 <= report.raw_top_f1 <= 1
    assert (
        json.loads((tmp_path / "report.json").read_text())["verdicts"]["2gfsk"]["checks"][0]["kind"] == "eye"
    )


def test_evm_needs_no_name_for_the_modulation():
    made = signals(0, 10, ["16qam"])
    unnamed = Signals(made.iq, ["modem"] * 10)
    assert evaluate(unnamed, unnamed, steps=1).evm_db == pytest.approx(-36, abs=1.5)


def test_real_and_reconstructed_rows_show_the_same_window():
    real = Signals(np.arange(1, 6)[:, None] * np.ones(8, complex), ["a"] * 5)
    rebuilt = Signals(np.array([2, 3, 9, 1, 4])[:, None] * np.ones(8, complex), ["a"] * 5)
    panels = plots.waveforms({"real": real, "reconstructed": rebuilt, "fakes": rebuilt}).axes
    assert [axes.lines[1].get_ydata()[0] for axes in panels] == [3, 9, 3]


def test_pulse_widths_are_plotted_where_they_are():
    keyed = Signals([(np.arange(1024) % 130 < 30) + 0j], ["remote"])
    pulses, gaps = (
        patch.get_data() for patch in receiver_plots.pulse_widths({"real": keyed}).axes[0].patches
    )
    for (counts, edges, _), width in ((pulses, 30), (gaps, 100)):
        assert abs(counts[np.searchsorted(edges, width) - 1]) == 1
