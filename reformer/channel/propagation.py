"""The impairments that a prompt puts on any signal: clock error, echoes, fading and phase noise.

Signals are complex64 (N, L), on any device. Each row has its own amount (N,) of an impairment and its own
random key, both on the CPU.
"""

import math
from functools import reduce

import scipy.fft
import torch
from torch import Tensor

from reformer.channel.prompt import Prompt
from reformer.dsp.phasors import phasor, power, tone, vco
from reformer.dsp.resample import mirrored, resample
from reformer_kernels.backends import choose
from reformer_kernels.random import complex_normal, derive, uniform

ECHO_SPAN = 8  # times `multipath`: later echoes hold 0.03% of the power
RAYS = 16  # sinusoids in each fading path; their sum's fourth moment is within 3% of a Gaussian's
DIRECT_TAPS = 32  # longer filters are quicker by FFT
RAY_SAMPLES = {"cpu": 1 << 19, "cuda": 1 << 28}  # faded at a time
_ECHOES, _RAYS, _ANGLES, _OSCILLATOR = range(4)  # streams of a key


def source_length(prompt: Prompt, length: int, step: float = 1.0) -> int:
    """The samples that `propagate` needs, to make `length` that lie `step` apart."""
    return math.ceil((length - 1) * step * (1 + 1e-6 * prompt.most("clock_ppm"))) + 1


def echo_count(prompt: Prompt) -> int:
    return math.ceil(ECHO_SPAN * prompt.most("multipath"))


def propagate(
    x: Tensor, prompt: Prompt, asked: dict[str, Tensor], keys: Tensor, length: int, step: float = 1.0
) -> Tensor:
    """`length` samples of `x`, `step` of its own apart, through the impairments `asked` of the prompt."""
    error = 1e-6 * asked["clock_ppm"].double() if prompt.most("clock_ppm") else None
    x = x[:, :length] if step == 1 and error is None else resample(x, length, step, error)
    if prompt.most("multipath") or prompt.most("doppler"):
        profile = delay_profile(asked.get("multipath", keys.new_zeros(len(x))), echo_count(prompt))
        x = faded(x, profile, asked["doppler"], keys) if prompt.most("doppler") else echoed(x, profile, keys)
    if prompt.most("phase_noise"):
        x = phase_walk(x, asked["phase_noise"], derive(keys, _OSCILLATOR))
    return x


def delay_profile(spread: Tensor, echoes: int) -> Tensor:
    """(N, 1 + echoes): the rms of the direct path, and of an echo k samples later, exp(-k / (2 spread))."""
    delays = torch.arange(1 + echoes)
    return torch.exp(-delays / (2 * spread[:, None]).clamp(min=1e-9))


def echoed(x: Tensor, profile: Tensor, keys: Tensor) -> Tensor:
    """y[n] = sum_k h[k] x[n - k], with a steady direct path, Rayleigh echoes, and sum |h|^2 = 1."""
    taps = complex_normal(derive(keys, _ECHOES), profile.shape[1]) * profile
    taps[:, 0] = 1
    taps = taps * power(taps).sum(1, keepdim=True).rsqrt()
    return convolved(x, taps[:, None].to(x.device))[:, 0]


def faded(x: Tensor, profile: Tensor, doppler: Tensor, keys: Tensor) -> Tensor:
    """y[n] = sum_k h[k, n] x[n - k], where each path fades on its own and their mean powers sum to 1.

    By Clarke's model, h[k, n] is a sum of rays exp(j phi[k, m]) exp(2 pi j doppler cos(a[m]) n) from angles
    a[m] all round. So |h| is Rayleigh, and E h[n] conj(h[n + d]) is proportional to J0(2 pi doppler d).
    """
    rays, paths = torch.arange(RAYS), profile.shape[1]
    angles = math.pi / RAYS * (rays + uniform(derive(keys, _ANGLES)[:, None], rays))
    shifts = (doppler[:, None] * angles.cos()).double().to(x.device)
    phases = uniform(derive(keys, _RAYS)[:, None].to(x.device), torch.arange(RAYS * paths, device=x.device))
    sizes = profile * (RAYS * profile.square().sum(1, keepdim=True)).rsqrt()
    taps = phasor(phases).view(-1, RAYS, paths) * sizes[:, None].to(x.device)

    def arriving(taps: Tensor, shifts: Tensor) -> Tensor:
        each, shifts = convolved(x, taps), shifts.flatten()
        return tone(torch.zeros_like(shifts), shifts, x.shape[1], each.flatten(0, 1)).view(each.shape).sum(1)

    at_once = max(1, RAY_SAMPLES.get(x.device.type, RAY_SAMPLES["cpu"]) // x.numel())
    return reduce(Tensor.add_, map(arriving, taps.split(at_once, 1), shifts.split(at_once, 1)))


def convolved(x: Tensor, taps: Tensor) -> Tensor:
    """(N, M, L): `x` through each of M filters (N, M, K). Its mirror image stands in for its past."""
    past = taps.shape[2] - 1
    if not past:
        return x[:, None] * taps
    extended = mirrored(x, past, 0)
    if past < DIRECT_TAPS:
        rows = extended[:, None].expand(-1, taps.shape[1], -1).flatten(0, 1)
        return choose("fir", x.device)(rows, taps.flip(2).flatten(0, 1), 1).unflatten(0, taps.shape[:2])
    size = scipy.fft.next_fast_len(x.shape[1] + past)
    spectra = torch.fft.fft(extended, size)[:, None] * torch.fft.fft(taps, size)
    return torch.fft.ifft(spectra)[..., past : past + x.shape[1]]


def phase_walk(x: Tensor, deviation: Tensor, keys: Tensor, anchor: int = 0) -> Tensor:
    """`x` with a phase that walks by `deviation` radians a sample, and is 0 at sample `anchor`."""
    scale = deviation * (math.sqrt(2) / (2 * math.pi))
    return vco(_half_normal(keys.to(x.device), x.shape[1]), scale.to(x.device), anchor, x)


def _half_normal(keys: Tensor, count: int) -> Tensor:
    """(N, count) real values of variance 1 / 2."""
    return torch.view_as_real(complex_normal(keys, (count + 1) // 2)).flatten(1)[:, :count]


def real_normal(keys: Tensor, count: int) -> Tensor:
    """(N, count) real values of variance 1."""
    return _half_normal(keys, count) * math.sqrt(2)
