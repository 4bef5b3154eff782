"""What the kernels take: the transformer, the decoders and a pulse, as plain tensors."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

NORM_EPS = 1e-5
MLP_RATIO = 4
PAST, STEP = 16, 8  # samples that a waveform patch shares with earlier ones, and that it adds


@dataclass(frozen=True, eq=False)
class Weights:
    """A pre-norm decoder-only transformer with exact GELU, prompted by a class.

    Position 0 reads `prompt[class]` and position t reads the token drawn at t - 1. Class prompts have no
    logits, so none can be emitted. The gain and shift of each layer norm are folded into the matrix after it.

    C classes, V codes, W width, L layers, H heads, F = 4 W. G is C where each class has its own codebook and
    1 where all share one.
    """

    prompt: Tensor  # (C, W)
    embed: Tensor  # (G, V, W)
    position: Tensor  # (T, W) added to the input; T is 0 where sequences may have any length
    distance: Tensor  # (L, H, S) added to the score of the key d steps back; keys S or more back are unseen
    qkv: Tensor  # (L, 3 W, W): all queries, then keys, then values, head by head
    qkv_bias: Tensor  # (L, 3 W)
    out: Tensor  # (L, W, W)
    out_bias: Tensor  # (L, W)
    up: Tensor  # (L, F, W)
    up_bias: Tensor  # (L, F)
    down: Tensor  # (L, W, F)
    down_bias: Tensor  # (L, W)
    head: Tensor  # (G, V, W)
    head_bias: Tensor  # (G, V)
    codes: Tensor  # (G,) int64: only the first codes[g] tokens of a codebook exist
    final_norm: bool

    @property
    def layers(self) -> int:
        return self.distance.shape[0]

    @property
    def heads(self) -> int:
        return self.distance.shape[1]

    @property
    def span(self) -> int:
        return self.distance.shape[2]

    @property
    def width(self) -> int:
        return self.prompt.shape[1]

    @property
    def device(self) -> torch.device:
        return self.prompt.device

    def tensors(self) -> dict[str, Tensor]:
        return {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}

    def to(self, device: torch.device) -> "Weights":
        moved = {name: tensor.to(device) for name, tensor in self.tensors().items()}
        return replace(self, final_norm=self.final_norm, **moved)

    def book(self, labels: Tensor) -> Tensor:
        """The codebook that each class uses."""
        return labels if len(self.embed) > 1 else torch.zeros_like(labels)


@dataclass(frozen=True)
class Draw:
    """How logits become a token: temperature, then top-k, then top-p. Ties at either cut are kept."""

    temperature: float = 1.0  # 0 takes the likeliest token
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0


@dataclass(frozen=True)
class Predictors:
    """For each of K codes, the Gaussian of STEP new complex samples given the PAST before them.

    Samples are I and Q in turn, after a turn by the past's phase. P is 2 PAST and S is 2 STEP.
    """

    means: Tensor  # (K, P + S)
    whiteners: Tensor  # (K, P, P): from a centred past to its principal axes, in units of their spread
    predictors: Tensor  # (K, P + S, S): from those, and unit noise, to the centred new samples
    anchor: Tensor | None  # (PAST,) complex: the filter that finds the phase, or None for no turn
    limit: float  # a past further out than this along an axis is followed less and less

    def to(self, device: torch.device) -> "Predictors":
        moved = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, limit=self.limit, **moved)


@dataclass(frozen=True)
class Filters:
    """The VQ-VAE's decoder as a lookup and six convolutions, with H = 16 channels and no norms.

    Two residual blocks of convolution, Mish and convolution come first, then a convolution and Mish. The
    first four outputs of the last convolution are I and Q of a step's two samples.
    """

    table: Tensor  # (K, H)
    filters: Tensor  # (6, H, 3, H): output, tap, input
    biases: Tensor  # (6, H)


@dataclass(frozen=True)
class Band:
    """A pulse in bins 0 to R of two FFTs that span the same time, one of symbols and one of samples.

    Impulse responses are real, so bin -b is the conjugate of bin b. R is below `samples`.
    """

    symbols: int
    samples: int
    response: Tensor  # (R + 1,) real
    tap_responses: Tensor | None  # (R + 1, K) complex: what a unit of each tap adds to it
