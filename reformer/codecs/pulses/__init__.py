"""Tokens for the pulses and gaps of a keyed carrier: on-off, PWM, PPM, Manchester or radar."""

from reformer.codecs.pulses.codec import LAYOUT
from reformer.codecs.pulses.fitting import fit, fit_captures

__all__ = ["LAYOUT", "fit", "fit_captures"]
