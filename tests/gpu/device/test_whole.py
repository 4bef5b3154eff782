"""The one-launch kernel against `reference.generate`, its plans, and what its binding refuses."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reformer_kernels import reference
from reformer_kernels.gpu import engine, runtime, whole
from reformer_kernels.testing import random_weights
from reformer_kernels.weights import Draw
from tests.gpu.checks import check_generation

check = partial(check_generation, whole.generate)
QUICK = {"deadline": None, "derandomize": True, "database": None}


def small(**options):
    return random_weights(
        1, 2, 16, **{"codes": 40, "classes": 3, "books": 3, "span": 2, "positions": 0} | options
    )


@cache
def packed_of(shape):
    return whole._packed_for(random_weights(*shape))


def planned(monkeypatch, **fixed):
    plan = whole.plan
    monkeypatch.setattr(whole, "plan", lambda *arguments: plan(*arguments)._replace(**fixed))


@settings(max_examples=10, **QUICK)
@given(heads=st.integers(1, 9), size=st.integers(1, 64), span=st.integers(1, 6), learned=st.booleans())
@example(heads=8, size=2, span=6, learned=True)
@example(heads=8, size=8, span=6, learned=True)
@example(heads=2, size=16, span=3, learned=False)
@example(heads=1, size=64, span=2, learned=False)
def test_any_shape_matches_the_reference(device, heads, size, span, learned):
    width = max(4, heads * min(size, 64 // heads))
    options = {"positions": 6, "final_norm": False} if learned else {"positions": 0, "books": 6}
    w = random_weights(2, heads if width % heads == 0 else 1, width, codes=37, span=span, **options)
    check(device, w, count=2, length=5)


@pytest.mark.parametrize("shared", [True, False])
def test_tokens_do_not_depend_on_the_plan(device, monkeypatch, shared):
    alone = check(device, small(), count=11)
    planned(monkeypatch, blocks=1, rows=8, shared=shared)
    assert check(device, small(), count=11).equal(alone)
    planned(monkeypatch, blocks=2, rows=3)
    assert check(device, small(), count=11).equal(alone)


def test_a_ring_longer_than_one_round_of_loads(device):
    check(device, random_weights(1, 1, 64, codes=5, span=19, positions=0), count=1, length=23)


@pytest.mark.parametrize(
    "draw",
    [Draw(0), Draw(1e-12), Draw(1e12), Draw(0.7, 5), Draw(1.3, 0, 0.6), Draw(2, 9, 0.8), Draw(1, 1, 1e-12)],
)
def test_draws_match_the_reference(device, draw):
    check(device, small(codes=70), count=6, length=2, draw=draw)


def test_given_tokens_are_kept_with_or_without_logits(device):
    given = torch.tensor([[3, -1, 0, -1], [-1, 6, -1, 2]])
    expected, tokens = check(device, small(), length=4, given=given), given.to(device, copy=True)
    whole.generate(small().to(device), *torch.tensor([[0, 1], [-100, -23]], device=device), tokens, Draw())
    assert tokens.cpu().equal(expected)


@pytest.mark.parametrize("draw", [Draw(), Draw(0), Draw(0.8, 7, 0.9)])
def test_independent_symbols_skip_the_layers_and_draw_the_same(device, monkeypatch, draw):
    w = small()
    w = replace(w, head=w.head * torch.tensor([0, 0, 1])[:, None, None])
    given = torch.full((3, 35), -1).index_fill(1, torch.tensor([4]), 1)
    expected, w = check(device, w, 3, 35, draw, given), w.to(device)
    labels, keys = torch.arange(3, device=device), torch.arange(3, device=device) * 77 - 100
    for rows in (3, 2):  # a mixed block, and one of independent classes alone
        planned(monkeypatch, rows=rows)
        whole.generate(w, labels, keys, tokens := given.to(device, copy=True), draw)
        assert tokens.cpu().equal(expected)
    whole._packed_for(w).matrices.fill_(torch.nan)
    whole.generate(w, labels, keys, tokens := given.to(device, copy=True), draw)
    assert tokens[:2].cpu().equal(expected[:2]) and not tokens[2].cpu().equal(expected[2])
    assert tokens.min() >= 0 and tokens.max() < 40


def test_a_raised_flag_ends_the_kernel(device, monkeypatch):
    stoppable = runtime.stoppable(device)
    stop = stoppable.__enter__().fill_(1)
    monkeypatch.setattr(runtime, "stoppable", lambda _: nullcontext(stop))
    tokens, zero = torch.full((1, 1000), -1, device=device), torch.zeros(1, dtype=torch.long, device=device)
    whole.generate(small().to(device), zero, zero, tokens, Draw())
    assert 0 < (tokens >= 0).sum() <= 64


@settings(max_examples=200, **QUICK)
@given(
    shape=st.sampled_from([(8, 8, 16), (8, 8, 64), (2, 2, 32), (1, 1, 4)]),
    count=st.integers(1, 10**6),
    length=st.integers(1, 600),
    card=st.sampled_from([(40, 64 << 10), (82, 99 << 10), (132, 227 << 10)]),
    free=st.integers(4 << 20, 1 << 36),
)
def test_a_plan_fits_the_card(shape, count, length, card, free):
    packed = packed_of(shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "multiprocessors", lambda _: card)
        patch.setattr(runtime, "free_bytes", lambda _: free)
        plan = whole.plan(packed, count, length)
    cache = 4 * shape[0] * shape[1] * plan.capacity * plan.padded
    assert 1 <= plan.rows <= 8 and (plan.blocks - 1) * plan.rows < count
    assert plan.rows * (4 * (10 * max(16, shape[2]) + 128) + cache * plan.shared) <= card[1]
    assert plan.shared or plan.blocks * plan.rows * cache <= free / 2


@pytest.mark.parametrize(
    ("w", "launches"),
    [
        (small(), "whole"),
        (random_weights(1, 2, 72, codes=9), "loop"),
        (replace(small(), up=small().up * 1e6, down=small().down / 1e6), "loop"),
        (
            replace(
                small(),
                qkv=small().qkv * torch.tensor([1, 1, 3e4]).repeat_interleave(16)[:, None],
                out=small().out / 3e4,
            ),
            "loop",
        ),
        (random_weights(1, 1, 130, codes=9), "reference"),
    ],
    ids=["narrow", "wide", "weights beyond float16", "values beyond float16", "huge heads"],
)
def test_the_engine_gives_each_model_to_what_can_run_it(device, monkeypatch, w, launches):
    module, calls = getattr(engine, launches), []
    generate = module.generate
    monkeypatch.setattr(module, "generate", lambda *arguments: calls.append(generate(*arguments)))
    check_generation(engine.generate, device, w)
    assert len(calls) == 1 + (module is reference)


@pytest.mark.parametrize(
    ("label", "token", "length", "message"),
    [(6, -1, 2, "labels"), (-1, -1, 2, "labels"), (0, 128, 2, "given tokens"), (0, -1, 4, "positions")],
)
def test_indices_out_of_range_are_refused(device, label, token, length, message):
    w, labels = random_weights(1, 2, 16, positions=3).to(device), torch.tensor([label], device=device)
    with pytest.raises(ValueError, match=message):
        engine.generate(w, labels, labels, torch.full((1, length), token, device=device), Draw())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 9}, "rows are out of range"),
        ({"padded": 4}, "holds a key"),
        ({"capacity": 1}, "fewer slots"),
    ],
)
def test_the_binding_refuses_a_wrong_plan(device, monkeypatch, change, message):
    planned(monkeypatch, **change)
    with pytest.raises(ValueError, match=message):
        check(device, small())


def test_the_first_use_check_passes(device):
    assert engine.unavailable(device) is None


def test_the_first_use_check_names_each_fault(device, monkeypatch):
    unavailable, module = engine.unavailable.__wrapped__, runtime.module()
    for name, said in {
        "tone": "pointwise",
        "grow": "waveform",
        "attend": "attention",
        "generate": "generation",
    }.items():
        monkeypatch.setattr(
            module, name, lambda *arguments: [x.mul_(0) for x in arguments if torch.is_tensor(x)]
        )
        assert said in unavailable(device) and "disagrees with its reference" in unavailable(device)
    monkeypatch.setattr(module, "generate", lambda *arguments: 1 / 0)
    assert "ZeroDivisionError" in unavailable(device)
    monkeypatch.setattr(runtime, "MODULE", "reformer_kernels._absent")
    assert "not built" in unavailable(device)
