"""MONAI's own DecoderOnlyTransformer for training, and the way its weights move to and from `Prior`."""

from unittest.mock import patch

import torch
from torch import Tensor, nn

from reformer.prior.transformer import PROMPT, Prior, PriorConfig

_BLOCK_PARTS = {
    "norm1": "attention_norm",
    "attn.out_proj": "out",
    "norm2": "mlp_norm",
    "mlp.linear1": "up",
    "mlp.linear2": "down",
}


class MonaiPrior(nn.Module):
    """Its vocabulary is the codes followed by the classes; only the codes' logits are used."""

    def __init__(self, config: PriorConfig) -> None:
        # MONAI 1.6 marks two unrelated classes with a TorchScript decorator that torch 2.16 no longer has.
        with patch.object(torch.jit, "interface", lambda kind: kind, create=True):
            from monai.networks.nets import DecoderOnlyTransformer

        super().__init__()
        self.config, (self.codes,) = config, config.codes
        self.net = DecoderOnlyTransformer(
            num_tokens=self.codes + config.classes,
            max_seq_len=config.span,
            attn_layers_dim=config.width,
            attn_layers_depth=config.layers,
            attn_layers_heads=config.heads,
            use_flash_attention=True,
        )

    def forward(self, labels: Tensor, inputs: Tensor) -> Tensor:
        return self.net(torch.where(inputs == PROMPT, self.codes + labels[:, None], inputs))[
            ..., : self.codes
        ]

    def _pairs(self, prior: Prior) -> list[tuple[Tensor, Tensor]]:
        """Views of the same weight in MONAI's network and in `prior`."""
        theirs, ours = self.net.state_dict(), prior.state_dict()
        pairs = [
            (theirs["token_embeddings.weight"][: self.codes], ours["embed"][0]),
            (theirs["token_embeddings.weight"][self.codes :], ours["prompt"]),
            (theirs["position_embeddings.embedding.weight"], ours["position"]),
            (theirs["to_logits.weight"][: self.codes], ours["head"][0]),
            (theirs["to_logits.bias"][: self.codes], ours["head_bias"][0]),
        ]
        for block in (f"blocks.{i}" for i in range(self.config.layers)):
            for letter, rows in zip("qkv", ours[f"{block}.qkv.weight"].chunk(3), strict=True):
                pairs.append((theirs[f"{block}.attn.to_{letter}.weight"], rows))
            pairs += [
                (theirs[f"{block}.{their_name}.{kind}"], ours[f"{block}.{our_name}.{kind}"])
                for their_name, our_name in _BLOCK_PARTS.items()
                for kind in ("weight", "bias")
            ]
        return pairs

    def take_from(self, prior: Prior) -> None:
        for theirs, ours in self._pairs(prior):
            theirs.copy_(ours)

    def give_to(self, prior: Prior) -> None:
        for tensor in prior.state_dict().values():
            tensor.zero_()  # MONAI has no query, key or value bias
        for theirs, ours in self._pairs(prior):
            ours.copy_(theirs)
