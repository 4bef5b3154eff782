"""Random models, for tests, benchmarks and the check that each engine passes before its first use."""

import torch
from torch import Tensor

from reformer_kernels.weights import MLP_RATIO, PAST, STEP, Predictors, Weights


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
