"""The CUDA attention step, through its launcher and binding, against `reference.attend`."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reformer_kernels import reference
from reformer_kernels.gpu import attention


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(size=st.integers(1, 128), slots=st.integers(1, 70), position=st.integers(0, 150))
@example(size=2, slots=601, position=700)
@example(size=3, slots=7, position=0)
@example(size=8, slots=512, position=511)
@example(size=128, slots=9, position=2**31)
def test_a_step_matches_the_reference(device, dtype, size, slots, position):
    check_step(device, dtype, size, slots, position)


def check_step(device, dtype, size, slots, position):
    generator = torch.Generator().manual_seed(position)
    qkv, distance = (
        torch.randn(2, 3, 3, size, generator=generator),
        torch.randn(3, slots, generator=generator) * (position % 5 > 0),
    )
    cache = torch.zeros(attention.cache_shape(2, 3, slots, size), dtype=dtype)
    ring = cache[..., :slots, :size].normal_(generator=generator)
    cache[..., min(position + 1, slots) :, :] = torch.nan
    device_cache = cache.to(device, copy=True)
    given = distance.to(device) if distance.any() else None
    found = attention.attend(qkv.to(device), device_cache, slots, torch.tensor([position]).to(device), given)
    expected = reference.attend(qkv.double(), ring, distance, position)
    torch.testing.assert_close(found.cpu().double(), expected, rtol=0, atol=1e-5)
    torch.testing.assert_close(device_cache.cpu(), cache, rtol=0, atol=0, equal_nan=True)


def test_huge_scores_and_hidden_keys_stay_finite(device):
    generator = torch.Generator().manual_seed(0)
    qkv = 100 * torch.randn(1, 3, 2, 8, generator=generator)
    cache = 100 * torch.randn(attention.cache_shape(1, 2, 40, 8), generator=generator)
    distance = torch.zeros(2, 40).index_fill(1, torch.arange(0, 40, 2), -torch.inf)
    moved = [t.to(device, copy=True) for t in (qkv, cache, torch.tensor([50]), distance)]
    found = attention.attend(*moved[:2], 40, *moved[2:])
    torch.testing.assert_close(found.cpu(), reference.attend(qkv, cache, distance, 50))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("qkv", lambda t: t.half(), "qkv must be torch.float32"),
        ("qkv", lambda t: t.transpose(0, 2), "qkv must be contiguous"),
        ("cache", lambda t: t.double(), "cache must be torch.float32"),
        ("cache", lambda t: t[0], "cache has the wrong shape"),
        ("cache", lambda t: t.new_zeros(2, 1, 2, 4, 4), "cache has the wrong shape"),
        ("cache", lambda t: t.new_zeros(2, 2, 2, 4, 6), "power of two"),
        ("cache", lambda t: t.new_zeros(2, 2, 2, 4, 2), "holds a key"),
        ("cache", lambda t: t.new_zeros(2, 2, 2, 5, 4), "aligned"),
        ("cache", lambda t: t.new_zeros(t.numel() + 1)[1:].view(t.shape), "aligned"),
        ("distance", lambda t: t.repeat(1, 2), "distance has the wrong shape"),
        ("cache", lambda t: t.new_zeros(2, 2, 2, 2, 4), "fewer slots"),
        ("position", lambda t: t.int(), "position must be torch.int64"),
    ],
)
def test_the_binding_refuses_what_the_kernel_cannot_take(device, name, spoil, message):
    tensors = {
        "qkv": torch.ones(2, 3, 2, 4, device=device),
        "cache": torch.ones(2, 2, 2, 4, 4, device=device).half(),
        "distance": torch.ones(2, 4, device=device),
        "position": torch.tensor([0], device=device),
    }
    with pytest.raises((ValueError, TypeError), match=message):
        attention.attend(slots=4, **tensors | {name: spoil(tensors[name])})
