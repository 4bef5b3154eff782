"""Tokens that are the symbols on the subcarriers of OFDM with a cyclic prefix."""

from reformer.codecs.ofdm.codec import LAYOUT, fit

__all__ = ["LAYOUT", "fit"]
