"""The VQ-VAE as a codec: one network for all classes, with the channel left in the tokens."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.base import Encoded, Traits
from reformer.codecs.vqvae.network import CODES, VQVAE
from reformer.codecs.vqvae.quantizers import QUANTIZERS
from reformer.store import Layout, fill


@dataclass(frozen=True)
class VqvaeCodec:
    kind: ClassVar[str] = "vqvae"
    traits: ClassVar[Traits] = Traits(channel=False)
    settings: ClassVar[tuple[str, ...]] = ()

    network: VQVAE

    @property
    def weights(self) -> Tensor:
        return torch.full((CODES,), 1 / CODES)

    @property
    def quantizer(self) -> str:
        return self.network.quantizer.kind

    @property
    def modulator(self) -> Hashable:
        return None

    def describe(self) -> str:
        return f"{CODES} codes, {self.quantizer} quantizer"

    def token_count(self, length: int) -> int:
        return (length + 1) // 2

    def encode(self, x: Tensor, seed: int) -> Encoded:
        return Encoded(self.network.encode(x, seed), Channel.ideal(len(x)), {})

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        return self.encode(x, seed)

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        return self.network.decode(encoded.tokens, length)


def _restored(quantizer: str, weights: dict[str, Tensor]) -> VqvaeCodec:
    if quantizer not in QUANTIZERS:
        raise ValueError(f"its quantizer {quantizer!r} is unknown")
    with torch.device("meta"):
        network = VQVAE(quantizer)
    fill(network, weights)
    return VqvaeCodec(network)


LAYOUT = Layout(
    _restored,
    {"quantizer": str, "weights": dict[str, Tensor]},
    lambda codec: {"quantizer": codec.quantizer, "weights": codec.network.state_dict()},
)
