"""Comparisons of a generation kernel with the reference, which several test files make."""

import torch

from reformer_kernels import reference, reference_signals
from reformer_kernels.weights import Draw

LOGIT_ERROR = 0.01  # what float16 weights and caches cost a random model, with a margin of about two
EDGE = 1e-5  # a draw this near the edge between two codes may fall on either side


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
