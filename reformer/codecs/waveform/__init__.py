"""Tokens for any signal: one token says how the next eight samples follow from the last sixteen."""

from reformer.codecs.waveform.codec import LAYOUT
from reformer.codecs.waveform.fitting import fit

__all__ = ["LAYOUT", "fit"]
