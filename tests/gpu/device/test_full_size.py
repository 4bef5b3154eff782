"""What only a real GPU can show: full sizes, 64-bit offsets, streams and the use of memory."""

import signal
import threading
import time

import pytest
import torch

from reformer_kernels import reference
from reformer_kernels.gpu import attention, engine, runtime, search
from reformer_kernels.testing import random_weights
from reformer_kernels.weights import Draw


def generate(w, count, length=512, logits=None):
    keys, tokens = torch.arange(count, device=w.device), torch.full((count, length), -1, device=w.device)
    engine.generate(w, keys % 6, keys, tokens, Draw(), logits)
    return tokens


@pytest.mark.parametrize(
    "w",
    [
        random_weights(8, 8, 16),
        random_weights(8, 8, 64, final_norm=False),
        random_weights(2, 2, 32, codes=256, books=6, span=64, positions=0),
        random_weights(6, 4, 256),
    ],
    ids=["paper-nano", "paper-monai", "ring", "wide"],
)
def test_whole_sequences_match_the_reference(gpu, w):
    w, keys = w.to(gpu), torch.arange(19, device=gpu)
    logits, expected = torch.empty(2, 19, 512, w.head.shape[1], device=gpu)
    tokens = generate(w, 19, logits=logits)
    reference.generate(w, keys % 6, keys, tokens.clone(), Draw(), expected)
    torch.testing.assert_close(logits, expected, rtol=0, atol=2e-2)


@pytest.mark.parametrize("width", [64, 128])
def test_a_call_repeats_on_any_stream_and_leaves_memory_and_random_state_alone(gpu, width):
    w = random_weights(2, 8, width).to(gpu)
    first = generate(w, 300).cpu()
    state, allocated = torch.cuda.get_rng_state(), torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert generate(w, 300).cpu().equal(first)
    assert torch.cuda.memory_allocated() <= allocated
    assert torch.cuda.get_rng_state().equal(state)


@pytest.mark.parametrize("shape", [(8, 8, 16), (8, 8, 64), (2, 2, 32)])
def test_a_full_card_draws_what_single_blocks_do(gpu, shape):
    w = random_weights(*shape).to(gpu)
    assert generate(w, 5000, 200)[:100].equal(generate(w, 100, 200))


def test_ctrl_c_stops_a_long_call_and_the_next_one_is_right(gpu):
    w = random_weights(8, 2, 32, span=64, positions=0).to(gpu)
    first, began = generate(w, 3), time.monotonic()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        generate(w, 1, 4_000_000)  # a minute's work
    assert generate(w, 3).equal(first) and time.monotonic() - began < 10


def test_a_capture_keeps_the_callers_memory_and_a_failed_one_the_callers_stream(gpu):
    x, stream = torch.ones(1, device=gpu), torch.cuda.current_stream()
    torch.empty(1 << 28, device=gpu)
    reserved = torch.cuda.memory_reserved()
    replay = runtime.capture(lambda: x.add_(1))
    replay()
    assert x == 3 and torch.cuda.memory_reserved() >= reserved

    def fails_in_a_capture():
        x.add_(1)
        assert not torch.cuda.is_current_stream_capturing()

    with pytest.raises(AssertionError):
        runtime.capture(fails_in_a_capture)
    assert torch.cuda.current_stream() == stream and x == 4
    assert torch.rand(1, device=gpu) < 1  # torch's generator has left the capture too


def test_offsets_past_two_to_the_32(gpu):
    batch = 4100
    if runtime.free_bytes(gpu) < 12e9:
        pytest.skip("needs 12 GB of free GPU memory")
    cache = torch.randn(attention.cache_shape(batch, 8, 512, 128), dtype=torch.float16, device=gpu)
    qkv, distance = torch.randn(batch, 3, 8, 128, device=gpu), torch.randn(8, 512, device=gpu)
    expected = reference.attend(qkv[-1:].cpu(), cache[:, -1:].cpu(), distance.cpu(), 600)
    found = attention.attend(qkv, cache, 512, torch.tensor([600], device=gpu), distance)
    assert cache.numel() > 2**32
    torch.testing.assert_close(found[-1:].cpu(), expected, rtol=0, atol=1e-4)


def test_attention_runs_on_the_current_stream(gpu):
    qkv, cache = (
        torch.zeros(1, 3, 1, 8, device=gpu),
        torch.zeros(attention.cache_shape(1, 1, 4, 8), device=gpu),
    )
    rest = cache, 4, torch.tensor([0], device=gpu)
    attention.attend(qkv, *rest)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert attention.attend(qkv.fill_(1), *rest).sum() == 8


@pytest.mark.parametrize("temperature", [0.0, 16.0])
def test_a_large_search_differs_from_float64_only_by_rounding(gpu, temperature):
    slices, codebook = torch.randn(20_128, 64, generator=torch.Generator().manual_seed(0)).split(
        [20_000, 128]
    )
    found = search.search(slices.to(gpu), codebook.to(gpu), temperature, 5).cpu()
    assert (found != reference.search(slices.double(), codebook.double(), temperature, 5)).sum() <= 10
