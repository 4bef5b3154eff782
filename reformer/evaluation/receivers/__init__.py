"""Blind receivers. Each is tuned on the real windows of a class, and then measures any other windows.

They share no estimator with the codecs, so that a codec's mistake is not its judge's too.
"""
