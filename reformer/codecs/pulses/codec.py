"""The pulses codec: each token is a stretch of carrier or of silence, and a pulse gets its measured shape."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.pool import Pool, typical_gap
from reformer.channel.state import Channel
from reformer.codecs.base import Encoded, Setup, Surroundings, Traits
from reformer.codecs.bursts.gate import latest
from reformer.codecs.pulses.shapes import OVERSAMPLING, shape_size
from reformer.codecs.pulses.windows import Reading, read_window, spell
from reformer.dsp.idle_air import idle_air
from reformer.dsp.phasors import looked_up, phasor, power, unit
from reformer.dsp.spectrum import CLEANEST
from reformer.store import Layout
from reformer_kernels.random import complex_normal

RARE = 0.01  # of the tokens: a shorter code than all commoner ones does not decide how many a window needs
SPARE_TOKENS = 6  # for those that a window's ends cut, and the run-up to it
FAR = 1e9  # samples: where pulses lie that are not sent
MOST_NAMED = 4
_CAPTURE_VALUES = ("stretch", "edge_jitter", "level_jitter", "frequency_jitter", "phase_step")


@dataclass(frozen=True)
class PulsesCodec:
    """s[n] = a[p] shape(n - rise[p]) for the latest pulse p. Tokens that are on in a row make one pulse.

    Most tensors have a row for each of the C captures, since a transmitter's clock and a receiver's filter
    and gain differ between them. The setting "capture" picks the row. In bursts, the settings "delay",
    "level" and "frequency", each (N, T + 1), move every token to its burst's time, level and carrier.
    """

    kind: ClassVar[str] = "pulses"
    traits: ClassVar[Traits] = Traits(symbols=True, keyed=True)
    settings: ClassVar[tuple[str, ...]] = ("capture", "elapsed")
    first_symbol: ClassVar[int] = 0

    on: Tensor  # (K,) 1 for a code that is on
    weights: Tensor  # (K,)
    widths: Tensor  # (C, K) samples
    pulse_widths: Tensor  # (S,) rising: the widths that there are shapes of
    shapes: Tensor  # (C, points) those shapes end to end, each from `lead` before it to `tail` after
    lead: int
    tail: int
    stretch: Tensor  # (C,) samples by which a pulse outlasts its tokens
    edge_jitter: Tensor  # (C,) samples
    level_jitter: Tensor  # (C,) a share
    frequency_jitter: Tensor  # (C,) cycles a sample
    phase_step: Tensor  # (C,) radians of random walk from pulse to pulse
    looks: Tensor  # (C, 2) the carrier and the gain, by which a window is matched to a capture
    smoothing: int = 1  # samples of the envelope that are averaged to find the edges
    stochastic: bool = True

    def __post_init__(self) -> None:
        rows, codes = len(self.widths), len(self.on)
        real = {"weights": (codes,), "widths": (rows, codes), "looks": (rows, 2)}
        real |= {"pulse_widths": (self.pulse_widths.numel(),)} | dict.fromkeys(_CAPTURE_VALUES, (rows,))
        fits = all(
            (vars(self)[name].shape, vars(self)[name].dtype) == (s, torch.float32) for name, s in real.items()
        )
        fits = (
            fits
            and (self.on.shape, self.on.dtype) == ((codes,), torch.long)
            and set(self.on.tolist()) == {0, 1}
        )
        fits = (
            fits and min(self.lead, self.tail, self.smoothing - 1) >= 0 and float(self.widths.min()) >= 0.25
        )
        fits = fits and all(each.min() > 0 for each in (self.weights, self.pulse_widths, self.looks[:, 1]))
        if not (
            fits and (self.shapes.shape, self.shapes.dtype) == ((rows, self._edges[-1]), torch.complex64)
        ):
            raise ValueError("a pulses codec's tensors do not fit together")

    @cached_property
    def _edges(self) -> Tensor:
        """Where each shape begins, and the last one's end."""
        sizes = [shape_size(width, self.lead, self.tail) for width in self.pulse_widths.tolist()]
        return torch.tensor([0, *sizes]).cumsum(0)

    @property
    def quantizer(self) -> str:
        """Widths are far apart, so a draw from the posterior is the nearest."""
        return "stochastic" if self.stochastic else "nearest"

    @property
    def modulator(self) -> Hashable:
        return self.kind

    @property
    def parameters(self) -> int:
        return len(self.on)

    @cached_property
    def symbol_period(self) -> float:
        return float(self.widths[:, self.weights >= self.weights.max().clamp(max=RARE)].min())

    def describe(self) -> str:
        def named(on: int) -> str:
            usual = self.widths.mean(0)[
                (self.on == on) & (self.weights >= self.weights[self.on == on].max().clamp(max=3 * RARE))
            ]
            texts = [
                f"{width:.3g}" if width < 1000 else f"{width:.0f}" for width in usual.sort().values.tolist()
            ]
            return " or ".join(texts) if len(texts) <= MOST_NAMED else f"{texts[0]} to {texts[-1]}"

        return f"on for {named(1)} samples, off for {named(0)}"

    def token_count(self, length: int) -> int:
        return math.ceil(length / self.symbol_period) + SPARE_TOKENS

    def _captures(self, encoded: Encoded) -> Tensor:
        return encoded.settings["capture"].long() % len(self.widths)

    def _times(self, encoded: Encoded) -> Tensor:
        """(N, T + 1) float64: when each token starts, and the last one's end."""
        widths = self.widths[self._captures(encoded)[:, None], encoded.tokens]
        times = F.pad(widths.cumsum(1, dtype=torch.float64), (1, 0)) / (
            1 + encoded.channel.clock[:, None].double()
        )
        return times - encoded.settings["elapsed"][:, None]

    def symbol_times(self, encoded: Encoded, symbols: Tensor, length: int) -> Tensor:
        return self._times(encoded).gather(1, symbols.clamp(max=encoded.tokens.shape[1]))

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        device, cpu = encoded.tokens.device, torch.device("cpu")
        encoded = encoded.to(cpu)
        rise, width, gain, frequency = self._pulses(encoded, keys.cpu())
        # A pulse is stretched a little, to the nearest width that has a shape.
        known = self.pulse_widths
        kind = torch.bucketize(width, (known[1:] * known[:-1]).sqrt())
        first = self._edges[kind] + self._captures(encoded)[:, None] * self.shapes.shape[1]
        reals = torch.stack([OVERSAMPLING * known[kind] / width, self._edges.diff()[kind] - 1, frequency])

        owner = latest((rise - self.lead).ceil().long(), length, device)
        speed, last, frequency = reals.to(device).gather(2, owner.expand(3, -1, -1))
        rise, first, gain = (values.to(device).gather(1, owner) for values in (rise, first, gain))
        t = rise.neg_().add_(torch.arange(length, dtype=rise.dtype, device=device)).float()
        point = speed.mul_(t).add_(OVERSAMPLING * self.lead + 0.5).clamp_(min=0)
        signal = looked_up(self.shapes.flatten(), first.add_(point.minimum(last).long()))
        signal.mul_(gain).mul_(phasor(t.mul_(frequency)))
        if prefix is None:
            return signal
        end = slice(max(prefix.shape[1] - 8 * self.smoothing, 0), prefix.shape[1])  # sets the phase
        return signal * unit((prefix[:, end] * signal[:, end].conj()).sum(1, keepdim=True))

    def _pulses(self, encoded: Encoded, keys: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each pulse's rise, width, complex gain and frequency, all (N, P). Pulse 0 is never sent."""
        own, times = encoded.settings, self._times(encoded)
        values = torch.stack([vars(self)[name] for name in _CAPTURE_VALUES])
        values = values[:, self._captures(encoded), None]
        times = times + own["delay"] if "delay" in own else times
        # Edges are numbered in turn: pulse p rises at 2 p - 1 and falls at 2 p. Place 0 takes the others.
        changes = F.pad(self.on[encoded.tokens], (1, 1)).diff().abs()
        count, places = times.shape[1] // 2 + 1, changes.cumsum(1).mul_(changes) + 1
        edges = times.new_full((len(times), 2 * count + 2), FAR).scatter_(1, places, times)
        draws = torch.view_as_real(complex_normal(keys, 3 * count + 3)).view(len(keys), -1, 6)
        # In turn: the jitter of the fall and of the rise, the level's, the frequency's, and the phase's step.
        late, early, level, frequency, step = draws.permute(2, 0, 1)[:5] * values[[1, 1, 2, 3, 4]] * 2**0.5
        rise = edges[:, ::2] + early
        width = (edges[:, 1::2] - rise).float().add_(late).add_(values[0]).clamp_(0.25, FAR)
        rise[:, 0], width[:, 0] = -FAR, 1
        level, cycles = level + 1, step.cumsum(1, dtype=torch.float64) / (2 * math.pi)
        if "delay" in own:
            burst = torch.stack([own["level"], own["frequency"]])
            burst = burst.new_zeros(2, *edges.shape).scatter_(2, places.expand_as(burst), burst)[..., ::2]
            level, frequency, cycles = level * burst[0], frequency + burst[1], cycles + burst[1] * rise
        return rise, width, level * phasor(cycles), frequency

    def _read(self, x: Tensor) -> list[Reading]:
        least = float(self.looks[:, 1].min())
        return [read_window(row, self.smoothing, least) for row in x.numpy()]

    def _encoded(self, readings: list[Reading], length: int) -> Encoded:
        """The tokens that a window's end leaves open are -1."""
        looks, on, rows = self.looks.numpy(), self.on.numpy().astype(bool), []
        tokens = torch.full((len(readings), self.token_count(length)), -1)
        for reading, row in zip(readings, tokens, strict=True):
            frequency, gain = (reading.frequency, reading.gain) if len(reading.runs) else looks[0]
            capture = int(
                (abs(looks[:, 0] - frequency) * length / 4 + abs(np.log(looks[:, 1] / gain))).argmin()
            )
            runs = reading.runs - [0, float(self.stretch[capture])]
            codes, elapsed = spell(
                runs, length, on, self.widths[capture].numpy(), self.weights.numpy() >= RARE
            )
            row[: len(codes)] = torch.tensor(codes[: len(row)])
            rows.append((frequency, gain, reading.noise / gain**2, capture, elapsed))
        frequency, gain, noise, capture, elapsed = torch.tensor(np.array(rows, np.float32)).T.contiguous()
        channel = Channel.ideal(len(tokens), gain=gain, noise=noise, frequency=frequency)
        return Encoded(tokens, channel, {"capture": capture, "elapsed": elapsed})

    def encode(self, x: Tensor, seed: int) -> Encoded:
        """Beyond the window's end there is silence."""
        encoded = self._encoded(self._read(x), x.shape[1])
        silence = int((self.widths[0] * (1 - self.on)).argmax())
        return encoded._replace(tokens=encoded.tokens.where(encoded.tokens >= 0, silence))

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        return self._encoded(self._read(x), x.shape[1])

    def nats(self, x: Tensor) -> Tensor:
        """The residual beside a tone in each pulse, and for each its two edges and its phase."""
        length, readings = x.shape[1], self._read(x)
        floors = (CLEANEST * power(x).mean(1) + 1e-36).tolist()
        return torch.tensor(
            [
                math.log(math.pi * math.e * (r.residual + floor))
                + 3 * len(r.runs) * math.log(length) / length
                for r, floor in zip(readings, floors, strict=True)
            ]
        )

    def refined(self, x: Tensor, setup: Setup) -> "PulsesCodec":
        """Its shapes are means over all the pulses that it was fitted on."""
        return self

    def surroundings(self, x: Tensor) -> Surroundings:
        _, channel, settings = self.encode(x, 0)
        jitter = {"phase": math.pi, "frequency": typical_gap(channel.frequency)}
        # The prior's first token is one that a window's start has cut, so fakes start inside theirs too.
        settings["elapsed"] = torch.full((len(x),), self.symbol_period / 2)
        pool = Pool(channel, jitter | {"elapsed": self.symbol_period / 2}, settings)
        size = F.avg_pool1d(x.abs()[:, None], self.smoothing, 1, self.smoothing // 2)
        near = F.max_pool1d(size, 4 * self.smoothing + 1, 1, 2 * self.smoothing)[:, 0]
        idle = (near < (channel.gain * (1 + channel.noise.sqrt()))[:, None] / 2).numpy()
        colour = torch.tensor(idle_air(x.numpy().ravel(), idle.ravel(), steady=False).colour).float()
        return Surroundings(pool, colour / colour.mean()) if colour.any() else Surroundings(pool)


LAYOUT = Layout(
    PulsesCodec,
    {
        **dict.fromkeys(
            ("on", "weights", "widths", "pulse_widths", "shapes", "looks", *_CAPTURE_VALUES), Tensor
        ),
        **dict.fromkeys(("lead", "tail", "smoothing"), int),
        "stochastic": bool,
    },
)
