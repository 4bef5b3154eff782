"""The generation loop against `reference.generate`, and its handling of graphs, memory and faults."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reformer_kernels.gpu import loop, runtime
from reformer_kernels.testing import random_weights
from reformer_kernels.weights import Draw
from tests.gpu.checks import check_generation

check = partial(check_generation, loop.generate)


def small(seed=0):
    return random_weights(1, 2, 16, codes=9, classes=3, books=3, span=2, positions=0, seed=seed)


@pytest.fixture
def captures(device, monkeypatch):
    """The batch size of each graph captured from here on."""
    sizes, capture = [], runtime.capture
    monkeypatch.setattr(loop, "_kept", {})
    monkeypatch.setattr(runtime, "capture", lambda step: sizes.append(len(step.x)) or capture(step))
    return sizes


@pytest.mark.parametrize(
    ("w", "draw"),
    [
        (random_weights(2, 8, 16, positions=5), Draw()),
        (random_weights(1, 2, 24, codes=20, books=6, span=3, positions=0), Draw(0.7, 5, 0.9)),
        (random_weights(2, 1, 96, codes=20, books=6, span=3, positions=0, final_norm=False), Draw(0)),
    ],
    ids=["learned positions", "ring and codebooks", "wide"],
)
def test_generation_matches_the_reference(device, w, draw):
    check(device, w, length=5, draw=draw)


def test_given_tokens_are_kept(device):
    check(device, small(), given=torch.tensor([[3, -1, 0], [-1, 6, -1]]))


def test_a_graph_serves_other_weights_and_batches_in_or_out_of_inference_mode(device, captures):
    with torch.inference_mode(), torch.autocast(device.type):
        w, tokens = small(0).to(device), torch.full((2, 3), -1, device=device)
        loop.generate(w, w.codes[:2] * 0, w.codes[:2], tokens, Draw(), torch.empty(2, 3, 9, device=device))
    check(device, small(1), count=5)
    assert captures == [16]
    check(device, small(1), draw=Draw(0.1))
    assert captures == [16, 16]


def test_batches_are_cut_to_fit_free_memory_and_large_graphs_are_let_go(device, captures, monkeypatch):
    room = 3 * loop._row_bytes(small(), 3, torch.float16, True) / loop.FREE_SHARE
    monkeypatch.setattr(runtime, "free_bytes", lambda _: room)
    monkeypatch.setattr(runtime, "total_bytes", lambda _: room)
    check(device, small(), count=5)
    assert captures == [3]
    assert not loop._kept


def test_the_least_recently_used_graph_is_dropped(device, captures, monkeypatch):
    monkeypatch.setattr(loop, "KEPT_GRAPHS", 2)
    for count in (1, 17, 2, 25, 3, 18):
        check(device, small(), count=count, length=1)
    assert captures == [16, 24, 32, 24]


def test_ctrl_c_stops_a_call_and_the_next_one_is_right(device, monkeypatch):
    def interrupted(replay, times):
        replay()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runtime, "repeat", interrupted)
        with pytest.raises(KeyboardInterrupt):
            check(device, small())
    check(device, small())


def test_values_beyond_float16_get_a_float32_cache(device):
    w = small()
    check(
        device,
        replace(w, qkv=w.qkv * torch.tensor([1, 1, 1e6]).repeat_interleave(16)[:, None], out=w.out / 1e6),
    )


@given(st.integers(1, loop.MAX_BATCH))
def test_graphs_come_in_few_sizes_that_waste_under_a_third(count):
    assert count <= loop._bucket(count) <= max(loop.MIN_BATCH, 1.5 * count)
    assert loop._bucket(count) in {factor << shift for factor in (16, 24) for shift in range(10)}
