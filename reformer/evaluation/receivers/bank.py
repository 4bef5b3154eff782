"""Tune every blind receiver on the real windows of one class."""

from dataclasses import dataclass

import numpy as np

from reformer.evaluation.receivers import baseband, fsk, linear, ofdm, pulses
from reformer.evaluation.receivers.clock import Clock, Lines

SHORTEST = 64  # samples in a window
# The envelope's ripple, RMS over mean, up to which FSK is sought. PSK's phase steps have levels too, so where
# there is a constellation or keying the envelope must be steadier than filtered PSK's 0.2 to 0.3. Noise alone
# has 0.52.
STEADY, NOISY = 0.13, 0.35


@dataclass(frozen=True)
class Receivers:
    """Each is None where the real windows give it nothing to receive."""

    eye: fsk.FskReceiver | None = None
    constellation: linear.LinearReceiver | ofdm.OfdmReceiver | None = None
    clock: Clock | None = None
    widths: pulses.PulseReceiver | None = None


def tune(real: np.ndarray) -> Receivers:
    """From complex windows (N, L), and nothing else."""
    if real.shape[1] < SHORTEST:
        return Receivers()
    probes = baseband.probes(real)
    lines = Lines(probes, baseband.occupied_bandwidth(probes))
    widths = pulses.tune(real)
    constellation = ofdm.tune(probes) or linear.tune(probes, lines)
    eye = fsk.tune(probes, lines, STEADY if constellation or widths else NOISY)
    rate = constellation.rate if isinstance(constellation, linear.LinearReceiver) else None
    if eye and rate and rate > 1.1 * eye.rate:  # FSK's tones, sampled fast, pass for a constellation
        constellation = None
    return Receivers(eye, constellation, lines.clock(eye.rate if eye else rate), widths)
