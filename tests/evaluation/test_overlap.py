"""Overlapping windows are traced back to their recordings, and others are left alone."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer import Signals, make_dataset
from reformer.evaluation.overlap import origins, unseen, with_origins


@settings(max_examples=20)
@given(hop=st.integers(1, 96), seed=st.integers(0, 99))
def test_sliding_windows_get_their_recording_and_start_in_any_order_and_at_any_gain(hop, seed):
    rng = np.random.default_rng(seed)
    streams, order = rng.normal(size=(2, 2400)).view(complex), rng.permutation(20)
    stream, start = order // 10, order % 10 * hop
    iq = streams[stream[:, None], start[:, None] + np.arange(128)] * 2.0 ** rng.integers(-3, 4, (20, 1))
    found = origins(iq)
    assert np.array_equal(found[0] == found[0][0], stream == stream[0]) and np.array_equal(found[1], start)


def test_separate_windows_keep_no_origin_however_clean():
    for made in (
        make_dataset(["2fsk", "qpsk", "8pam"], 100, seed=0),
        Signals(np.zeros((4, 64), complex), [0] * 4),
    ):
        assert with_origins(made).recording is None


def test_only_windows_that_share_samples_are_seen():
    stream = np.random.default_rng(0).normal(size=1000).view(complex)
    windows = Signals([stream[start : start + 128] for start in (0, 64, 128, 192, 0)], [0, 1, 2, 3, 4])
    assert unseen(windows[1:], windows[:1]).labels.tolist() == [2, 3]
