"""Wideband scenes for detectors: transmissions at drawn times, frequencies and SNRs, each with its box."""
