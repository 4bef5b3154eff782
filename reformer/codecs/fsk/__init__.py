"""Tokens for the symbols of FSK, GFSK, MSK, GMSK or C4FM: pulse-amplitude modulation of the frequency."""

from reformer.codecs.fsk.codec import LAYOUT
from reformer.codecs.fsk.fitting import fit, periods

__all__ = ["LAYOUT", "fit", "periods"]
