"""The models that `train` knows by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    layers: int
    heads: int
    width: int
    learning_rate: float
    quantizer: str = "stochastic"
    paper: bool = True  # the paper's VQ-VAE and learned positions, or the channel-aware tokenizer
    monai: bool = False  # train MONAI's own network, which has no final norm
    tied: bool = False  # one matrix embeds tokens and scores them
    span: int | None = None  # tokens that attention sees; None for the whole window
    crop: int | None = None  # tokens in a training sequence; None for the whole window
    batch_tokens: int = 4096
    epochs: int = 400  # with no steps or minutes given, the prior trains this long, up to max_steps
    max_steps: int = 4000


PRESETS = {
    "default": Preset(2, 2, 32, 1e-2, paper=False, span=64, crop=128, epochs=40, max_steps=2000),
    "paper-nano": Preset(8, 8, 16, 6e-3, tied=True, batch_tokens=2048),
    "paper-monai": Preset(8, 8, 64, 2e-3, monai=True, batch_tokens=2048),
}
