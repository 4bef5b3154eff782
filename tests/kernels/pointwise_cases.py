"""Inputs for the signal kernels, which the CPU's tests and the GPU's share."""

import torch

from reformer_kernels import reference_signals
from reformer_kernels.testing import signal_calls

KEYS = reference_signals.derive(torch.tensor(-3), torch.arange(5))
CLOCK = torch.tensor([0, 1e-3, -1e-3, 0.3, -0.3])
X = reference_signals.complex_normal(KEYS, 50)
ODD = torch.tensor([-1e-30, 0.5, 7.25, torch.nan, torch.inf])

CASES = [
    *signal_calls(),
    ("derive", KEYS, 7),
    ("derive", KEYS[0], -(2**63)),
    ("derive", KEYS[0], KEYS),
    ("derive", KEYS[::2, None], torch.arange(700, dtype=torch.int32)),
    ("derive", KEYS[:4].view(2, 1, 2), KEYS[:, None]),
    ("derive", KEYS[:0], 1),
    ("uniform", KEYS, torch.arange(3)[:, None]),
    ("uniform", KEYS, 1 << 32),
    ("complex_normal", KEYS[::2], 1031),
    ("complex_normal", KEYS[:1], 1),
    ("complex_normal", KEYS[:0], 3),
    ("phasor", ODD),
    ("phasor", 1e9 * X.real.double().view(5, 2, 25).mT),
    ("phasor", CLOCK[3]),
    ("power", X.mH),
    ("moment", X, 2, (X.imag[:, :1] > 0).expand(-1, 50)),
    ("moment", X.view(5, 2, 25)[..., 3:], 2),
    ("moment", X.repeat(3, 900)[0], 1),
    ("power", X[:0].cdouble()),
    ("tone", 1e6 * CLOCK.double(), CLOCK, 3000),
    ("tone", CLOCK[1:2], ODD, 17),
    ("tone", X[:, 0].conj().imag, CLOCK, 50, X[:1].conj()),
    ("interpolate", X, 1, CLOCK, 50),
    ("interpolate", X[:, :2].conj(), 1, CLOCK, 2),
    ("compress", 30 * X, CLOCK[3:4]),
    ("fir", X, X[:, :9] / 3, 6),
    ("fir", X, X[:, :1], 1),
    ("convert", X, CLOCK[:1], ODD[4:], 0.0, 0.0),
    ("front_end", X, X[:1, 0], X[:, 1], CLOCK, None, None),
    ("vco", X.imag, CLOCK[3:4], 49, None),
    ("vco", X.real[:, ::3], 9 * CLOCK, 0, None),
]


def check_case(module, device, name, *arguments, error=1e-5):
    found = getattr(module, name)(*(x.to(device) if torch.is_tensor(x) else x for x in arguments))
    expected, error = (
        getattr(reference_signals, name)(*arguments),
        error * (name not in ("derive", "uniform")),
    )
    torch.testing.assert_close(found.cpu(), expected, rtol=error, atol=error, equal_nan=True)
