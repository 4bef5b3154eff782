"""The CUDA kernels between tokens and samples, against their references."""

from dataclasses import replace

import pytest
import torch

from reformer_kernels import reference, reference_signals
from reformer_kernels.gpu import engine
from reformer_kernels.testing import random_predictors
from reformer_kernels.weights import PAST, STEP
from tests.kernels.pointwise_cases import CASES, check_case


@pytest.mark.parametrize("case", CASES)
def test_a_pointwise_kernel_matches_its_reference(device, case):
    check_case(engine, device, *case)


@pytest.mark.parametrize(("anchored", "first", "steps"), [(True, 0, 6), (False, 2, 5), (True, 3, 3)])
def test_growth_matches_the_reference(device, anchored, first, steps):
    book = random_predictors(7)
    book = book if anchored else replace(book, anchor=None)
    tokens = reference_signals.derive(torch.arange(5)[:, None], torch.arange(steps)) % 7
    expected = reference_signals.complex_normal(torch.arange(5), PAST + STEP * steps)
    expected[0, :PAST] = 0  # silence has no phase
    found = expected.to(device, copy=True)
    engine.grow(found, tokens.to(device), first, book.to(device))
    reference.grow(expected, tokens, first, book)
    torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=1e-4)
