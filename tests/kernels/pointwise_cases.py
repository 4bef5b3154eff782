"""Inputs for the pointwise kernels, which the CPU's tests and the GPU's share."""

import torch

from reformer_kernels import reference

KEYS = reference.derive(torch.tensor(-3), torch.arange(5))
CLOCK = torch.tensor([0, 1e-3, -1e-3, 0.3, -0.3])
RING = reference.complex_normal(KEYS.repeat(2), 50).view(2, 5, 50)

CASES = [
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
    ("tone", 1e6 * CLOCK.double(), CLOCK, 3000),
    ("tone", CLOCK[1:2], torch.tensor([-1e-30, 0.5, 7.25, torch.nan, torch.inf]), 17),
    ("tone", RING[0, :, 0].conj().imag, CLOCK, 1),
    ("interpolate", RING, 1, CLOCK, 50),
    ("interpolate", RING[0].conj(), 3, CLOCK[1:2], 17),
    ("interpolate", RING[:, :1, :2], 1, CLOCK, 2),
]


def check_case(module, device, name, *arguments):
    found = getattr(module, name)(*(x.to(device) if torch.is_tensor(x) else x for x in arguments))
    exact = name in ("derive", "uniform")
    expected = getattr(reference, name)(*arguments)
    torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=0 if exact else 5e-6, equal_nan=True)
