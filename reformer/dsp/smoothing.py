"""Smooth noisy values with a polynomial of as many terms as they support."""

import torch
from torch import Tensor

TERM_PRICE = 3.0  # nats that a complex term must explain; noise alone gives it 1, and 3 one time in 20


def smooth(values: Tensor, precision: Tensor, places: Tensor, most_terms: int) -> tuple[Tensor, Tensor]:
    """The fit to complex `values` (N, K) of variance 1 / `precision` at rising `places`, and its terms.

    With the Gram matrix B' W B = L L' of Chebyshev's polynomials, u = L^-1 B' W v are the coefficients on an
    orthonormal basis. Term t raises the log-likelihood by |u_t|^2, so one factorisation scores every degree.
    """
    across = (places - places[0]).double() / max(float(places[-1] - places[0]), 1)
    degrees = torch.arange(max(1, most_terms))
    basis = torch.cos((2 * across - 1).acos()[:, None] * degrees)
    weighted = basis.T * precision[:, None]
    ridge = 1e-9 * precision.double().sum(1)[:, None, None] + 1e-30
    lower = torch.linalg.cholesky(weighted @ basis + ridge * torch.eye(len(degrees)))
    u = torch.linalg.solve_triangular(lower, weighted @ torch.view_as_real(values).double(), upper=False)
    terms = (u.square().sum(2) - TERM_PRICE).cumsum(1).argmax(1) + 1
    coefficients = torch.linalg.solve_triangular(
        lower.mT, u * (degrees < terms[:, None])[..., None], upper=True
    )
    return torch.view_as_complex((basis @ coefficients).float().contiguous()), terms
