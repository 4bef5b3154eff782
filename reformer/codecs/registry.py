"""The codecs by name. Each package gives its `LAYOUT` in a model file and, if it is fitted blind, `fit`.

fit(x, setup) returns candidates for windows (N, L), or the reason why there is none.
periods(x), where a package has it, returns the symbol periods that it would offer other classes.
"""

from types import ModuleType
from typing import Any

from reformer.codecs import fsk, linear, ofdm, pulses, vqvae, waveform
from reformer.codecs.base import Codec
from reformer.store import Layout, rebuild, stored

CODECS: dict[str, ModuleType] = {
    "linear": linear,
    "ofdm": ofdm,
    "fsk": fsk,
    "pulses": pulses,
    "waveform": waveform,
    "vqvae": vqvae,
}
KEYED = "pulses"  # is fitted to whole captures, by its package's `fit_captures`
STEADY = "fsk"  # has a constant envelope, so it is tried first on windows that have one
FALLBACK = "waveform"  # takes any signal, so it is what the others must beat
BLIND = [kind for kind, package in CODECS.items() if hasattr(package, "fit")]


def _restored(kind: str, state: dict[str, Any]) -> Codec:
    if kind not in CODECS:
        raise ValueError(f"its codec {kind!r} is not among {', '.join(CODECS)}: a newer ReFormer may have it")
    return rebuild(CODECS[kind].LAYOUT, state)


CODEC = Layout(
    _restored,
    {"kind": str, "state": dict},
    lambda codec: {"kind": codec.kind, "state": stored(CODECS[codec.kind].LAYOUT, codec)},
)
