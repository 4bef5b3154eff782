"""Random models and signals, for tests, benchmarks and each engine's check before its first use."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from reformer_kernels import reference_signals
from reformer_kernels.weights import MLP_RATIO, PAST, STEP, Band, Predictors, Weights

SIGNAL_ERROR = 1e-4  # some hundreds of float32's roundings, at the size of `signal_calls`' values


def random_weights(
    layers: int,
    heads: int,
    width: int,
    *,
    codes: int = 128,
    classes: int = 6,
    books: int = 1,
    span: int = 512,
    positions: int = 512,
    final_norm: bool = True,
    seed: int = 0,
) -> Weights:
    """`positions=0` gives a model for any length, with a distance bias. Codebook g lacks its last g codes."""
    generator = torch.Generator().manual_seed(seed)
    hidden = MLP_RATIO * width

    def normal(*shape: int, scale: float = 0.3) -> Tensor:
        return scale * torch.randn(shape, generator=generator)

    def matrices(count: int, rows: int, columns: int) -> Tensor:
        return normal(count, rows, columns, scale=columns**-0.5)

    return Weights(
        prompt=normal(classes, width, scale=1),
        embed=normal(books, codes, width, scale=1),
        position=normal(positions, width),
        distance=normal(layers, heads, span, scale=0 if positions else 1),
        qkv=matrices(layers, 3 * width, width),
        qkv_bias=normal(layers, 3 * width),
        out=matrices(layers, width, width),
        out_bias=normal(layers, width),
        up=matrices(layers, hidden, width),
        up_bias=normal(layers, hidden),
        down=matrices(layers, width, hidden),
        down_bias=normal(layers, width),
        head=matrices(books, codes, width),
        head_bias=normal(books, codes),
        codes=(codes - torch.arange(books)).clamp(min=1),
        final_norm=final_norm,
    )


def random_predictors(codes: int, seed: int = 0) -> Predictors:
    generator = torch.Generator().manual_seed(seed)
    past, both = 2 * PAST, 2 * (PAST + STEP)
    shapes = (codes, both), (codes, past, past), (codes, both, both - past), (PAST, 2)
    means, whiteners, predictors, anchor = (0.1 * torch.randn(shape, generator=generator) for shape in shapes)
    return Predictors(means, whiteners, predictors, torch.view_as_complex(anchor), limit=0.8)


def signal_calls() -> list[tuple[Any, ...]]:
    """A name and tiny arguments for each function of reference_signals.py that has a kernel."""
    keys, small = torch.tensor([5, -6]), torch.tensor([0.02, -0.03])
    x = reference_signals.complex_normal(keys, 84)
    band = Band(6, 21, x[0, :9].real.clone(), x[1, :27].view(9, 3) * (torch.arange(9) > 0)[:, None])
    times = torch.tensor([[-2, 9], [0, 12]])
    return [
        ("derive", keys[:, None], torch.arange(37)),
        ("uniform", keys, 3),
        ("complex_normal", keys, 37),
        ("phasor", x.real),
        ("power", x),
        ("moment", x, 1, x.real > 0),
        ("tone", small, 9 * small, 84, x),
        ("interpolate", x, 2, small, 37),
        ("compress", x, small.abs()),
        ("fir", x, x[:, :4], 2),
        ("front_end", x, x[:, 0], x[:, 1], small, keys, 9 * small),
        ("convert", x, small - 1, small + 1, 0.1, 0.25),
        ("vco", x.real, small, 3, x),
        ("shape", x[:, :5], band, small.double(), x[:, :3], small, 2, 19),
        (
            "multicarrier",
            x[:, :6].reshape(2, 2, 3),
            x[:, :3],
            torch.tensor([-2, 1, 3]),
            10,
            times / 7,
            times / 9,
            times,
            21,
        ),
    ]


def signals_agree(module: ModuleType, device: torch.device) -> bool:
    """Whether each of `signal_calls` gives its reference's values."""
    for name, *arguments in signal_calls():
        found = getattr(module, name)(
            *(x.to(device, copy=True) if isinstance(x, Tensor) else x for x in arguments)
        )
        if not (found.cpu() - getattr(reference_signals, name)(*arguments)).abs().le(SIGNAL_ERROR).all():
            return False
    return True
