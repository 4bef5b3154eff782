"""Tokens that are the symbols of a linear modulation: PSK, QAM, ASK, and their offset and rotated kinds."""

from reformer.codecs.linear.codec import LAYOUT
from reformer.codecs.linear.fitting import fit
from reformer.codecs.linear.front_ends import periods

__all__ = ["LAYOUT", "fit", "periods"]
