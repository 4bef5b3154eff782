"""Signals: the forms that it takes, what it refuses, selection, joining and splitting."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer.data.signals import Signals
from reformer.data.split import split

IQ = (np.arange(24).reshape(3, 8) * (1 + 2j)).astype(np.complex64)
PLANAR = np.stack([IQ.real, IQ.imag], axis=1)


@pytest.mark.parametrize(
    "iq",
    [
        IQ.astype(">c16"),
        IQ.tolist(),
        PLANAR,
        PLANAR.transpose(0, 2, 1).astype(float),
        torch.tensor(IQ.conj()).conj(),
        torch.tensor(PLANAR, dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_every_layout_gives_the_same_windows(iq):
    signals = Signals(iq, [0, 1, 0])
    assert signals.iq.dtype == np.complex64
    assert np.array_equal(signals.iq, IQ)
    assert np.array_equal(signals.planar(), PLANAR)


@pytest.mark.parametrize(
    ("labels", "classes", "names"),
    [
        (["b", "a", "b"], None, ["b", "a", "b"]),
        ([b"b", b"a", b"b"], ["z", "b", "a"], ["b", "a", "b"]),
        (np.array(["b", "a", "b"], object), None, ["b", "a", "b"]),
        (np.eye(2)[[1, 0, 1]], ["a", "b"], ["b", "a", "b"]),
        (torch.eye(2)[[1, 0, 1]], None, ["1", "0", "1"]),
        ([70, -3, 70], None, ["70", "-3", "70"]),
        ([[2.0], [0.0], [2.0]], np.array(["a", "b", "c"]), ["c", "a", "c"]),
    ],
)
def test_labels_in_every_form(labels, classes, names):
    signals = Signals(IQ, labels, classes)
    assert signals.labels.dtype == np.int64
    assert [signals.classes[i] for i in signals.labels] == names


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"iq": IQ[:0], "labels": []}, "empty"),
        ({"iq": IQ.real}, "real-only"),
        ({"iq": IQ * [[1], [np.nan], [1]]}, "NaN.*window 1"),
        ({"iq": IQ.astype(complex) * 1e300}, "infinite"),
        ({"iq": IQ.astype(str)}, "numbers"),
        ({"labels": [0, 1]}, "2 labels for 3"),
        ({"labels": [0, 1, 2]}, "label 2 is out of range"),
        ({"labels": [0, -2, 1]}, "label -2 is out of range"),
        ({"labels": [None, -1, None]}, "all windows are unlabelled"),
        ({"labels": [0, 0.5, 1]}, "whole numbers"),
        ({"labels": ["a", "b", "c"]}, "'c' is not among"),
        ({"labels": np.ones((3, 2))}, "one-hot"),
        ({"classes": ["a", "a"]}, "duplicate"),
        ({"classes": "ab"}, "list of names"),
        ({"recording": [1, 2]}, "recording has shape"),
        ({"sample_rate": 0}, "sample rate"),
    ],
)
def test_bad_input_names_its_cause(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        Signals(**{"iq": IQ, "labels": [0, 1, 0], "classes": ["a", "b"], **changes})


def test_selection_keeps_every_field():
    signals = Signals(
        IQ, [0, 1, 0], ["a", "b"], recording=list("xyz"), start=[0, 8, 16], snr_db=3, sample_rate=5
    )
    for index in ([0, 2], slice(None, None, 2), signals.labels == 0, torch.tensor([0, 2])):
        picked = signals[index]
        assert np.array_equal(picked.iq, IQ[::2])
        assert {k: v.tolist() for k, v in picked.fields().items()} == {
            "recording": ["x", "z"],
            "start": [0, 16],
            "snr_db": [3, 3],
        }
        assert (picked.classes, picked.sample_rate) == (["a", "b"], 5)
    assert len(signals[[]]) == 0


def test_concatenate_matches_classes_by_name():
    first, second = (
        Signals(IQ, [0, 1, 1], ["a", "b"], recording=7),
        Signals(IQ, [0, 1, 1], ["c", "a"], snr_db=1),
    )
    joined = Signals.concatenate([first, second])
    assert [joined.classes[i] for i in joined.labels] == list("abbcaa")
    assert len(set(joined.recording)) == 4
    assert np.isnan(joined.snr_db).tolist() == [True] * 3 + [False] * 3
    with pytest.raises(ValueError, match="mixed sample rates"):
        Signals.concatenate([Signals(IQ, [0] * 3, sample_rate=rate) for rate in (1, 2)])


def numbered(labels, **fields):
    """Windows of 8 samples that hold their own index."""
    return Signals(np.arange(len(labels))[:, None] + np.zeros(8, complex), labels, **fields)


def test_split_holds_out_whole_recordings():
    rest, held = split(numbered([0] * 100, recording=np.arange(100) // 10), 0.2, seed=0)
    assert (len(rest), len(held)) == (80, 20)
    assert not set(rest.recording) & set(held.recording)


def test_split_of_one_recording_leaves_a_gap():
    rest, held = split(numbered([0] * 100, recording=0, start=np.arange(100) * 8), 0.2, seed=0)
    assert np.diff(held.start).tolist() == [8] * 19
    assert abs(rest.start[:, None] - held.start).min() == 16


def test_split_by_stretches_samples_many_recordings():
    recording, place = np.divmod(np.arange(400), 40)
    held = split(numbered([0] * 400, recording=recording, start=8 * place), 0.1, 0, stretch=4)[1]
    assert len(held) == 40
    assert len(set(held.recording)) > 4


def test_split_at_random_repeats_and_spares_a_lone_window():
    signals = numbered([0] * 100 + [1])
    rest, held = split(signals, 0.1, seed=0)
    assert (np.bincount(rest.labels).tolist(), held.labels.tolist()) == ([90, 1], [0] * 10)
    assert np.array_equal(held.iq, split(signals, 0.1, seed=0)[1].iq)
    assert not np.array_equal(held.iq, split(signals, 0.1, seed=1)[1].iq)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 80)), min_size=1, max_size=30),
    st.floats(0.01, 0.99),
    st.integers(0, 99),
    st.sampled_from([None, 1, 4]),
)
def test_split_never_leaks_or_loses_a_class(rows, share, seed, stretch):
    labels, recording, start = zip(*rows, strict=True)
    signals = numbered(labels, recording=recording, start=start)
    rest, held = split(signals, share, seed, stretch)
    overlap = (rest.recording[:, None] == held.recording) & (abs(rest.start[:, None] - held.start) < 8)
    assert not overlap.any()
    assert set(rest.labels) == set(signals.labels)


def test_split_keeps_equal_windows_on_one_side_and_still_holds_out_its_share(noise):
    iq = np.repeat(noise(20, 8), 10, axis=0)
    iq[:, 0] = [0.0, -0.0] * 100
    for labels in (np.repeat([0, 1], 100), np.tile([0, 1], 100)):
        rest, held = split(Signals(iq, labels), 0.3, seed=0)
        assert (np.bincount(rest.labels).tolist(), np.bincount(held.labels).tolist()) == ([70, 70], [30, 30])
        assert not set(rest.iq[:, 1]) & set(held.iq[:, 1])


def test_a_window_of_zeros_in_every_recording_does_not_tie_them_together(noise):
    iq = noise(100, 8)
    iq[::10] = 0
    rest, held = split(Signals(iq, [0] * 100, recording=np.arange(100) // 10), 0.3, seed=0)
    assert len(set(held.recording)) == 3
    assert not set(rest.recording) & set(held.recording)
    assert rest.iq.all() or held.iq.all()


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=30),
    st.integers(0, 99),
    st.booleans(),
)
def test_split_never_parts_equal_windows_or_loses_a_class(rows, seed, recorded):
    labels, recording, value = np.array(rows).T
    signals = Signals(
        value[:, None] + np.zeros(8, complex), labels, recording=recording if recorded else None
    )
    rest, held = split(signals, 0.3, seed)
    assert not set(rest.iq[:, 0]) & set(held.iq[:, 0])
    assert set(rest.labels) == set(signals.labels)


@pytest.mark.parametrize(
    ("labels", "classes", "names"),
    [
        ([1, -1, 0], None, ["1", "0"]),
        ([1, None, 0], ["a", "b"], ["b", "a"]),
        ([10.0, np.nan, 2.0], None, ["10", "2"]),
        (["b", None, "a"], None, ["b", "a"]),
        (["b", np.nan, "a"], None, ["b", "a"]),
        ([[0, 1], [0, 0], [1, 0]], ["a", "b"], ["b", "a"]),
        ([[1, -1, 0]], ["a", "b"], ["b", "a"]),
    ],
)
def test_unlabelled_windows_are_left_out_and_counted(caplog, labels, classes, names):
    signals = Signals(IQ, labels, classes, start=[0, 8, 16])
    assert [signals.classes[i] for i in signals.labels] == names
    assert (len(signals.classes), signals.start.tolist()) == (2, [0, 16])
    assert np.array_equal(signals.iq, IQ[::2])
    assert "Left out 1 unlabelled" in caplog.text


def test_concatenate_lends_no_rate_and_keeps_the_marks():
    real, fakes = Signals(IQ, [0] * 3), Signals(IQ, [0] * 3, synthetic=True, sample_rate=12_001)
    joined = Signals.concatenate([real, fakes])
    assert (joined.sample_rate, joined.synthetic.tolist()) == (None, [0, 0, 0, 1, 1, 1])
    assert Signals.concatenate([fakes, Signals(IQ, [0] * 3, sample_rate=11_999)]).sample_rate == 12_000
