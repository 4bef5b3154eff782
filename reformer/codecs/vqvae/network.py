"""The paper's VQ-VAE: a 2 x L window becomes L / 2 slices of 64 values, each one of 128 codes."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from reformer.codecs.vqvae.quantizers import Quantizer
from reformer_kernels import native
from reformer_kernels.weights import Filters

CODES, DIM, HIDDEN = 128, 64, 16
SAMPLES_AT_ONCE = 1 << 15  # keeps activations in the CPU's cache
_UPSAMPLED_TAPS = torch.eye(3)[torch.tensor([[0, 1, 1], [1, 1, 2]])]  # (sample, tap, step)


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    """A 1-D convolution over (B, C, 1, L), since only the 2-D kind has fast channels-last kernels."""
    return nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2))


class _Mish(nn.Module):
    """x tanh(softplus(x)) with one exponential, which a CPU runs several times as fast as `nn.Mish`."""

    def forward(self, x: Tensor) -> Tensor:
        grown = x.clamp(max=20).exp_() + 1
        return torch.addcdiv(x, x, (grown * grown).add_(1), value=-2)


def _stage(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs, kernel, stride), nn.BatchNorm2d(outputs), _Mish())


class _Residual(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(_stage(HIDDEN, HIDDEN), _conv(HIDDEN, HIDDEN), nn.BatchNorm2d(HIDDEN))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class VQVAE(nn.Module):
    """Its windows have I and Q within [-1, 1], the range of the decoder's tanh."""

    def __init__(self, quantizer: str) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            _stage(2, HIDDEN, stride=2),
            _stage(HIDDEN, HIDDEN),
            _Residual(),
            _Residual(),
            _conv(HIDDEN, DIM, 1),
        )
        self.quantizer = Quantizer(quantizer, CODES, DIM)
        self.decoder = nn.Sequential(
            _conv(DIM, HIDDEN, 1),
            _Residual(),
            _Residual(),
            _stage(HIDDEN, HIDDEN),
            nn.Upsample(scale_factor=(1, 2)),
            _conv(HIDDEN, 2),
            nn.Tanh(),
        )

    def _slices(self, x: Tensor) -> Tensor:
        """(B, L, 2) -> (B, T, DIM)"""
        return self.encoder(x[:, None].permute(0, 3, 1, 2))[:, :, 0].transpose(1, 2)

    def _window(self, slices: Tensor, length: int) -> Tensor:
        """(B, T, DIM) -> (B, L, 2)"""
        return self.decoder(slices[:, None].permute(0, 3, 1, 2))[:, :, 0, :length].transpose(1, 2)

    def loss(self, iq: Tensor, generator: torch.Generator) -> Tensor:
        x = torch.view_as_real(iq)
        slices = self._slices(x)
        quantized, penalty = self.quantizer(slices.flatten(0, 1), generator)
        return F.mse_loss(self._window(quantized.view(slices.shape), x.shape[1]), x) + penalty

    @property
    def device(self) -> torch.device:
        return self.quantizer.codebook.device

    @torch.no_grad()
    def encode(self, iq: Tensor, seed: int) -> Tensor:
        tokens = []
        for i, part in enumerate(iq.split(SAMPLES_AT_ONCE // iq.shape[1])):
            slices = self._slices(torch.view_as_real(part.to(self.device)))
            tokens.append(self.quantizer.indices(slices.flatten(0, 1), seed ^ i).view(len(part), -1))
        return torch.cat(tokens).to(iq.device)

    @torch.no_grad()
    def decode(self, tokens: Tensor, length: int) -> Tensor:
        if tokens.device != self.device:  # the model stays put, for other threads and forked workers
            return copy.deepcopy(self).to(tokens.device).decode(tokens, length)
        if tokens.is_cpu and not native.unavailable():
            x = native.decode(tokens, self._filters())[:, :length].tanh_()
        else:
            parts = tokens.split(SAMPLES_AT_ONCE // length if tokens.is_cpu else 4096)
            x = torch.cat([self._window(F.embedding(p, self.quantizer.codebook), length) for p in parts])
        return torch.view_as_complex(x.contiguous())

    def _filters(self) -> Filters:
        convs: list[Any] = [m for m in self.decoder.modules() if isinstance(m, nn.Conv2d)]
        norms: list[Any] = [m for m in self.decoder.modules() if isinstance(m, nn.BatchNorm2d)]
        first, *middle, last = convs
        pairs: list[tuple[Tensor, Tensor]] = [
            fuse_conv_bn_weights(
                conv.weight, conv.bias, n.running_mean, n.running_var, n.eps, n.weight, n.bias
            )
            for conv, n in zip(middle, norms, strict=True)
        ]
        # Upsampling repeats each step, so two of the last filter's three taps fall on the same one.
        doubled = (last.weight @ _UPSAMPLED_TAPS[:, None, None]).flatten(0, 1)
        unused = (0, HIDDEN - len(doubled))
        pairs.append((F.pad(doubled, (0, 0) * 3 + unused), F.pad(last.bias.repeat(2), unused)))
        filters, biases = (torch.stack(parts).detach() for parts in zip(*pairs, strict=True))
        table = F.linear(self.quantizer.codebook, first.weight.flatten(1), first.bias)
        return Filters(table, filters[:, :, :, 0].mT, biases)
