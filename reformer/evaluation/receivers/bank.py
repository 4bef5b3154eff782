"""Tune every blind receiver on the real windows of one class."""

from dataclasses import dataclass

import numpy as np

from reformer.evaluation.receivers import baseband, fsk, linear, ofdm, pulses
from reformer.evaluation.receivers.clock import Clock, Lines

SHORTEST = 64  # samples in a window
LONGEST = 4096  # samples of a window that are searched
# The envelope's ripple, RMS over mean, up to which FSK is sought. PSK's phase steps have levels too, so where
# there is a constellation or keying the envelope must be steadier than filtered PSK's 0.2 to 0.3. Noise alone
# has 0.52.
STEADY, NOISY = 0.13, 0.28


@dataclass(frozen=True)
class Receivers:
    """Each is None where the real windows give it nothing to receive."""

    eye: fsk.FskReceiver | None = None
    constellation: linear.LinearReceiver | ofdm.OfdmReceiver | None = None
    clock: Clock | None = None
    widths: pulses.PulseReceiver | None = None

    def __str__(self) -> str:
        return "; ".join(
            str(each) for each in (self.eye or self.constellation or self.clock, self.widths) if each
        )


def tune(real: np.ndarray) -> Receivers:
    """From complex windows (N, L), and nothing else."""
    if real.shape[1] < SHORTEST:
        return Receivers()
    probes = baseband.strongest_stretch(baseband.probes(real), LONGEST)
    lines = Lines(probes, baseband.occupied_bandwidth(probes))
    widths = pulses.tune(real)
    constellation = ofdm.tune(probes) or linear.tune(probes, lines)
    eye = fsk.tune(probes, lines, STEADY if constellation or widths else NOISY)
    if eye:  # FSK of some indices is nearly PSK too, but its receivers do not depend on that
        return Receivers(eye, None, lines.clock(eye.rate), widths)
    if isinstance(constellation, ofdm.OfdmReceiver):
        return Receivers(None, constellation, None, widths)
    return Receivers(None, constellation, lines.clock(constellation.rate if constellation else None), widths)
