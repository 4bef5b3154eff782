"""Comparisons of what a device makes with the reference, which several test files make."""

from contextlib import nullcontext
from unittest.mock import patch

import torch
import torch.nn.functional as F

import reformer
from reformer.prior.transformer import PROMPT
from reformer.sampling.sampler import Sampler
from reformer_kernels import reference, reference_signals
from reformer_kernels.weights import Draw

LOGIT_ERROR = 0.01  # what float16 weights and caches cost a random model, with a margin of about two
EDGE = 1e-5  # a draw this near the edge between two codes may fall on either side
CHANCE_ERROR = 0.003  # what LOGIT_ERROR can move that edge by
FAKE_ERROR = 1e-4  # of a fake's power: -40 dB

PROMPTS = {
    "plain": {},
    "noise": {"snr_db": (0, 20), "frequency_offset": (-0.1, 0.1)},
    "propagation": {"multipath": 1, "doppler": 1e-3, "clock_ppm": (-50, 50), "phase_noise": 0.01},
    "pooled": {"channel": "pooled"},
    "as sent, longer and faster": {"channel": "none", "length": 1500, "sample_rate": 1.5e6},
}


def check_generation(generate, device, w, count=2, length=3, draw=Draw(), given=None):  # noqa: B008
    """Generates, then holds the logits to the reference's and each drawn token to those logits."""
    labels, keys = torch.arange(count) % len(w.prompt), torch.arange(count) * 77 - 100
    given = torch.full((count, length), -1) if given is None else given
    tokens = given.to(device, copy=True)
    logits = torch.full((count, length, w.head.shape[1]), torch.nan, device=device)
    generate(w.to(device), labels.to(device), keys.to(device), tokens, draw, logits)
    tokens, logits, expected = tokens.cpu(), logits.cpu(), torch.empty(logits.shape)
    assert tokens.min() >= 0
    reference.generate(w, labels, keys, tokens.clone(), draw, expected)
    torch.testing.assert_close(logits, expected, rtol=0, atol=LOGIT_ERROR)
    u = reference_signals.uniform(keys[:, None], torch.arange(length)).flatten()
    sides = (reference.pick(logits.flatten(0, 1), u * (1 + side), draw) for side in (-EDGE, 0, EDGE))
    assert (
        torch.stack([tokens == given.where(given >= 0, side.view(count, length)) for side in sides])
        .any(0)
        .all()
    )
    return tokens


def check_fakes(model, device, n, labels=None, around=nullcontext, **options):
    """Holds each token drawn on `device` to the network's chances, and each fake to the CPU's decoding.

    A draw near the edge between two codes may fall either way, and then the rest differs. So the CPU is given
    the device's tokens. Only the device's call is made inside `around`.
    """
    labels, drawn, generate = labels or range(len(model.classes)), {}, Sampler._generate

    def keep(sampler, tokens, parts, keys):
        free = (tokens < 0).cpu()
        generate(sampler, tokens, parts, keys)
        drawn.update(zip(keys.tolist(), zip(tokens.cpu(), free, strict=True), strict=True))

    def give(sampler, tokens, parts, keys):
        given, free = map(torch.stack, zip(*map(drawn.get, keys.tolist()), strict=True))
        tokens.copy_(given)
        with torch.no_grad():
            logits = model.prior(parts, F.pad(given[:, :-1], (1, 0), value=PROMPT))
        chances, u = (
            logits.softmax(2),
            reference_signals.uniform(keys[:, None], torch.arange(tokens.shape[1])),
        )
        own, top = (x.gather(2, given[..., None])[..., 0] for x in (chances, chances.cumsum(2)))
        assert ((u > top - own - CHANCE_ERROR) & (u < top + CHANCE_ERROR))[free].all()

    with around(), patch.object(Sampler, "_generate", keep):
        found = reformer.sample_batch(model, labels, n, seed=0, device=device, backend="native", **options)
        assert found.device == device
        found = found.cpu()
    with patch.object(Sampler, "_generate", give):
        expected = reformer.sample_batch(model, labels, n, seed=0, device="cpu", **options)
    errors = (found - expected).square().sum((1, 2)) / expected.square().sum((1, 2)).clamp(min=1e-30)
    assert errors.max() < FAKE_ERROR
