"""The C++ kernels against the reference, on every instruction set. `make sanitize` runs these too."""

import _thread
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from reformer.codecs.vqvae.network import VQVAE
from reformer_kernels import native, reference, reference_signals
from reformer_kernels.random import derive, uniform
from reformer_kernels.testing import random_weights
from reformer_kernels.weights import Band, Draw, Predictors
from tests.kernels.pointwise_cases import CASES, check_case

DRAWS = [Draw(), Draw(0.0), Draw(0.6), Draw(1.5, top_k=5), Draw(top_p=0.7), Draw(0.8, 9, 0.9), Draw(1e12, 3)]


def run(engine, w, labels, tokens, draw=DRAWS[0]):
    tokens, logits = tokens.clone(), torch.empty(*tokens.shape, w.embed.shape[1])
    engine.generate(w, labels, derive(torch.tensor(7), torch.arange(len(labels))), tokens, draw, logits)
    return tokens, logits


def multiplying(precisely):
    return patch.object(native, "MOST_DIVERGENCE", -1 if precisely else math.inf)


def assert_within_rounding(logits, expected, spread=1.0):
    """Rounding to bytes moves logits by 1 to 4% of their spread."""
    assert logits.isfinite().equal(expected.isfinite())
    errors = (logits - expected)[expected.isfinite()] / spread
    assert errors.square().mean().sqrt() < 0.05
    assert errors.abs().max() < 0.3


@settings(max_examples=40)
@given(
    layers=st.integers(1, 3),
    heads=st.sampled_from([1, 2, 3, 4, 5, 8, 16]),
    size=st.sampled_from([1, 2, 3, 4, 7, 8, 16, 21]),
    codes=st.integers(1, 70),
    span=st.integers(1, 40),
    length=st.integers(1, 45),
    batch=st.integers(1, 19),
    relative=st.booleans(),
    final_norm=st.booleans(),
    precise=st.booleans(),
    draw=st.sampled_from(DRAWS),
)
def test_logits_and_draws_match_the_reference(
    isa, layers, heads, size, codes, span, length, batch, relative, final_norm, precise, draw
):
    shape = {"books": 3, "positions": 0} if relative else {"positions": length}
    heads = max(heads, math.ceil(12 / size))  # a layer norm over very few values is ill-conditioned
    w = random_weights(
        layers, heads, heads * size, codes=codes, classes=3, span=span, final_norm=final_norm, **shape
    )
    w.distance.mul_(8)  # so that a few slots get all the weight, and a wrong one shows
    w.head[1:2] = 0  # a codebook with no memory
    labels, start = (torch.arange(2 * batch) // 3 % 3)[::2], torch.full((batch, length), -1)
    start[::2, : length // 3] = 0
    with multiplying(precise):
        tokens, logits = run(native, w, labels, start, draw)
    assert_within_rounding(logits, run(reference, w, labels, tokens)[1], 1 if final_norm else 1 + layers / 2)
    u = uniform(derive(torch.tensor(7), torch.arange(batch))[:, None], torch.arange(length))
    drawn = reference.pick(logits.flatten(0, 1), u.flatten(), draw).view_as(tokens)
    assert tokens[start >= 0].equal(start[start >= 0])
    assert (tokens != drawn)[
        start < 0
    ].sum() <= 1  # a draw may fall within rounding of the edge between codes
    assert (tokens < w.codes[w.book(labels), None]).all()


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("codes", [1, 5, 70])
def test_skipping_the_layers_of_a_class_with_no_memory_changes_no_token(isa, codes, draw):
    w, labels = random_weights(1, 2, 16, codes=codes, classes=3, books=3, positions=0), torch.arange(9) % 3
    w.head.zero_()
    tokens = torch.full((9, 40), -1)
    tokens[::2, 5:9] = 0
    expected = run(native, w, labels, tokens, draw)[0]  # asking for logits runs every layer
    native.generate(w, labels, derive(torch.tensor(7), torch.arange(9)), tokens, draw)
    assert tokens.equal(expected)


@pytest.mark.parametrize("shape", [(8, 8, 16), (2, 4, 256), (1, 1, 128)])
def test_full_length_logits_match(isa, shape):
    w, labels = random_weights(*shape), torch.tensor([4])
    tokens, logits = run(native, w, labels, torch.full((1, 512), -1))
    assert_within_rounding(logits, run(reference, w, labels, tokens)[1])


@pytest.mark.parametrize("width", [16, 64, 200])
@pytest.mark.parametrize("power", [0, 1, 3])
def test_no_sum_overflows_when_weights_and_inputs_line_up(isa, width, power):
    w, labels, tokens = random_weights(1, 2, width, codes=3), torch.tensor([0]), torch.zeros(1, 512).long()
    pattern = w.prompt[0].sign() * w.prompt[0].abs() ** power
    pattern -= pattern.mean()
    for inputs in (w.prompt, w.embed):
        inputs[:] = pattern * width**0.5 / pattern.norm()
    for matrix in (w.qkv, w.up):
        matrix[:] = pattern / pattern.norm() * matrix[..., :1].sign() / width**0.5
    w.position.zero_()
    with multiplying(False):
        assert_within_rounding(run(native, w, labels, tokens)[1], run(reference, w, labels, tokens)[1])


def test_a_model_that_bytes_would_change_is_multiplied_in_floats(isa):
    def divergence():
        w, labels = random_weights(2, 4, 32, span=64, positions=64), torch.arange(6)
        w.up.mul_(3), w.head.mul_(4)
        tokens, logits = run(native, w, labels, torch.full((6, 64), -1))
        right = run(reference, w, labels, tokens)[1].log_softmax(2)
        return (right.exp() * (right - logits.log_softmax(2))).sum(2).mean()

    with multiplying(False):
        assert divergence() > 1e-3
    assert divergence() < 3e-4


@settings(max_examples=20)
@given(rows=st.integers(1, 9), length=st.integers(1, 700), seed=st.integers(0, 9))
def test_the_decoder_matches_the_network(isa, rows, length, seed):
    torch.manual_seed(seed)
    net = VQVAE("nearest")
    net.decoder(3 * torch.randn(2, 64, 1, 8))  # gives the batch norms statistics of their own
    net.eval().requires_grad_(False).quantizer.codebook.normal_()
    tokens = torch.randint(128, (rows, (length + 1) // 2))
    made = torch.view_as_real(net.decode(tokens, length))
    torch.testing.assert_close(made, net._window(net.quantizer.codebook[tokens], length), atol=1e-5, rtol=0)
    good = net._filters()
    for bad in [(tokens + 128, good), (tokens - 128, good), (tokens, replace(good, biases=good.biases[1:]))]:
        with pytest.raises(ValueError):
            native.decode(*bad)


@pytest.mark.parametrize("engine", [native, reference])
@pytest.mark.parametrize(("draw", "kept"), [(Draw(0.7), 6), (Draw(top_k=2), 2), (Draw(top_p=0.8), 3)])
def test_frequencies_follow_the_softmax(isa, engine, draw, kept):
    chances = torch.tensor([0.1, 0.4, 0.05, 0.3, 0.02, 0.13])
    w = random_weights(1, 1, 4, codes=6, span=2, positions=0)
    w = replace(w, head=0 * w.head, head_bias=chances.log()[None])
    tokens = run(engine, w, torch.zeros(2000, dtype=torch.long), torch.full((2000, 10), -1), draw)[0]
    counts, best = torch.bincount(tokens.flatten(), minlength=6), chances.topk(kept).indices
    expected = chances[best].double() ** (1 / draw.temperature)
    assert counts[best].sum() == tokens.numel()
    assert chisquare(counts[best], expected / expected.sum() * tokens.numel()).pvalue > 1e-3


@settings(max_examples=40)
@given(
    count=st.integers(0, 300),
    codes=st.integers(1, 150),
    dim=st.sampled_from([1, 2, 8, 9, 64]),
    temperature=st.sampled_from([0.0, 0.3, 5.0]),
    seed=st.integers(-(2**63), 2**63 - 1),
)
def test_search_matches_the_reference(isa, count, codes, dim, temperature, seed):
    generator = torch.Generator().manual_seed(codes)
    slices, codebook, bias = (
        torch.randn(n, generator=generator) for n in ((dim, count), (codes, dim), (codes,))
    )
    found = native.search(slices.T, codebook, temperature, seed, bias)
    assert (found != reference.search(slices.T, codebook, temperature, seed, bias)).sum() <= 1 + count // 200


@settings(max_examples=20)
@given(rows=st.integers(1, 40), steps=st.integers(1, 60), first=st.integers(0, 3), turns=st.booleans())
def test_growth_matches_the_reference(isa, rows, steps, first, turns):
    generator = torch.Generator().manual_seed(rows)
    shapes = [(5, 48), (5, 32, 32), (5, 48, 16), (16, 2), (rows, 16 + 8 * steps, 2)]
    means, whiteners, predictors, anchor, noise = (
        torch.randn(shape, generator=generator) for shape in shapes
    )
    anchor = torch.view_as_complex(anchor) if turns else None
    book = Predictors(means, 0.2 * whiteners, 0.03 * predictors, anchor, 1.5)
    tokens = torch.randint(5, (rows, steps), generator=generator)
    made = torch.view_as_complex(noise.clone())
    native.grow(made, tokens, first, book)
    for t in range(steps):  # each step from the same past, so that rounding cannot build up
        patch = made[:, 8 * t : 8 * t + 24].clone()
        patch[:, 16:] = torch.view_as_complex(noise)[:, 8 * t + 16 : 8 * t + 24]
        reference.grow(patch, tokens[:, t : t + 1], int(t < first), book)
        torch.testing.assert_close(made[:, 8 * t : 8 * t + 24], patch, atol=2e-3, rtol=0)
    for bad in ((made, tokens + 5), (made, tokens - 5), (made[:, 1:].contiguous(), tokens)):
        with pytest.raises(ValueError):
            native.grow(*bad, first, book)


def test_tokens_do_not_depend_on_threads_tiles_or_other_callers(isa):
    w, labels, keys = (
        random_weights(2, 3, 24, books=6, span=9, positions=0),
        torch.arange(23) % 6,
        torch.arange(23),
    )

    def generate(rows):
        tokens = torch.full((len(labels[rows]), 60), -1)
        native.generate(w, labels[rows], keys[rows], tokens, Draw())
        return tokens

    whole, threads = generate(slice(None)), torch.get_num_threads()
    try:
        torch.set_num_threads(5)
        assert generate(slice(None)).equal(whole)
    finally:
        torch.set_num_threads(threads)
    with ThreadPoolExecutor(4) as pool:
        assert torch.cat(list(pool.map(generate, [slice(i, i + 1) for i in range(23)]))).equal(whole)


def test_ctrl_c_stops_a_call():
    tokens, labels = torch.full((2, 400_000), -1), torch.arange(2)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        native.generate(random_weights(4, 4, 64, span=256, positions=0), labels, labels, tokens, Draw())
    assert (tokens[:, -1] == -1).all()


def test_overflowing_weights_and_nan_slices_still_give_valid_tokens(isa):
    w = random_weights(2, 2, 8, codes=11, span=4, positions=0)
    huge = replace(w, **{name: t * 1e37 for name, t in w.tensors().items() if name != "codes"})
    for draw in DRAWS:
        tokens = run(native, huge, torch.arange(3), torch.full((3, 9), -1), draw)[0]
        assert 0 <= tokens.min() <= tokens.max() < 11
        found = native.search(torch.full((3, 2), torch.nan), torch.ones(5, 2), draw.temperature, 0, None)
        assert 0 <= found.min() <= found.max() < 5


def spoiled(array):
    """Arrays that are wrong in dtype, layout, shape or kind."""
    wider = np.concatenate([array, array], -1)
    askew = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    return [array.astype(np.float16), wider[..., ::2], array[None], array.tolist(), askew, "text"]


def test_no_argument_reaches_the_kernels_unchecked(isa):
    arrays = {
        name: t.numpy()
        for name, t in random_weights(2, 2, 8, codes=5, classes=2, books=2, span=4, positions=4)
        .tensors()
        .items()
    }
    for name, array in arrays.items():
        for bad in spoiled(array) + [array[..., :1].copy()] * (name != "distance"):
            with pytest.raises((ValueError, TypeError)):
                native.module().Engine(arrays | {name: bad}, True, False, isa)
    for name, bad in [
        ("codes", np.array([6, 1])),
        ("codes", np.array([0, 1])),
        ("up", arrays["up"] * np.nan),
    ]:
        with pytest.raises(ValueError, match=name):
            native.module().Engine(arrays | {name: bad}, True, False, isa)

    engine, frozen = native.module().Engine(arrays, True, False, isa), np.full((2, 4), -1)
    frozen.flags.writeable = False
    good = [np.arange(2), np.arange(2), np.full((2, 4), -1), np.empty((2, 4, 5), np.float32), 1.0, 0, 1.0, 1]
    wrong = [(i, bad) for i in range(4) for bad in [*spoiled(good[i]), good[i][:1]]]
    wrong += [(0, np.array([0, 2])), (0, np.array([-1, 0])), (2, np.full((2, 4), 4)), (2, frozen)]
    for i, bad in [*wrong, (4, -1.0), (4, np.nan), (5, -1), (6, 0.0), (6, np.nan)]:
        with pytest.raises((ValueError, TypeError)):
            engine.generate(*good[:i], bad, *good[i + 1 :])
    with pytest.raises(ValueError, match="positions"):
        engine.generate(*good[:2], np.full((2, 5), -1), None, *good[4:])
    with pytest.raises(ValueError, match="instruction set"):
        native.module().Engine(arrays, True, False, "mmx")
    with pytest.raises(ValueError, match="slices"):
        native.search(torch.ones(3, 4), torch.ones(2, 5), 0.0, 0, None)


@pytest.mark.parametrize("case", CASES)
def test_a_pointwise_kernel_matches_its_reference(isa, case):
    check_case(native, torch.device("cpu"), *case)


@given(st.integers(0, 2**32), st.integers(0, 9), st.integers(0, 70), st.integers(1, 6), st.floats(-1, 1))
@settings(max_examples=30)
def test_pointwise_kernels_take_any_size(isa, seed, rows, count, step, clock):
    keys = reference_signals.derive(torch.tensor(seed), torch.arange(rows))
    values = reference_signals.uniform(keys, 0) * clock
    ring = reference_signals.complex_normal(keys, step * count + 1)
    for case in [
        ("complex_normal", keys, count),
        ("tone", 9 * values, values, count),
        ("interpolate", ring, step, values, count),
    ]:
        check_case(native, torch.device("cpu"), *case)


def test_a_clock_that_is_not_finite_reads_nothing_outside_the_ring(isa):
    clock = torch.tensor([torch.nan, torch.inf, -1e30])
    assert not native.interpolate(torch.ones(3, 8) + 0j, 1, clock, 8)[:, 1:].isfinite().any()


SIZES = st.integers(1, 140) | st.sampled_from([256, 280, 61 * 4, 67 * 2, 1155])


@given(st.integers(1, 35), SIZES, SIZES, st.integers(0, 5), st.integers(0, 3), st.floats(0, 1), st.data())
@settings(max_examples=60)
def test_pulse_shaping_takes_any_ffts_taps_and_clocks(isa, rows, symbols, samples, taps, step, share, data):
    given, reach, count = (data.draw(st.integers(1, most)) for most in (symbols, samples, samples))
    x = reference_signals.complex_normal(torch.arange(rows + reach), max(given, taps, 2))
    tap_responses = x[rows:, :taps].contiguous() if taps else None
    band = Band(symbols, samples, x[rows:, 1].real.contiguous(), tap_responses)
    clock = x[:rows, 0].imag * share / 100 if step else None
    path = x[:rows, 1].real.double(), x[:rows, :taps] if taps else None, clock, max(step, 1)
    size = (reach * given * (1 + taps)) ** 0.5 / symbols
    check_case(native, torch.device("cpu"), "shape", x[:rows, :given] / size, band, *path, count, error=1e-4)


@given(st.integers(1, 7), st.integers(1, 20), SIZES, st.integers(1, 300), st.integers(0, 2**32))
@settings(max_examples=40)
def test_multicarrier_takes_any_numerology(isa, rows, symbols, size, count, seed):
    generator = torch.Generator().manual_seed(seed)
    carriers = (torch.randperm(size, generator=generator)[: 1 + seed % size] - size // 2).sort().values
    values = torch.randn(rows, 1 + symbols, len(carriers), dtype=torch.complex64, generator=generator)
    phase, slope = torch.randn(2, rows, symbols, dtype=torch.float64, generator=generator)
    entries = torch.randint(2 * size + 1, (rows, symbols), generator=generator).cumsum(1) - size
    sent = values[:, 1:] / len(carriers) ** 0.5, values[:, 0], carriers, size
    check_case(native, torch.device("cpu"), "multicarrier", *sent, phase, slope, entries, count)


def test_an_oscillator_keeps_its_phase_over_a_million_samples(isa):
    steps = reference_signals.complex_normal(torch.arange(1), 1 << 20).real + 0.3
    check_case(native, torch.device("cpu"), "vco", steps, torch.tensor([0.01]), 5, None, error=2e-5)
