"""Bursts and frames around any codec: when they come, what they share, and how they rise and fall."""
