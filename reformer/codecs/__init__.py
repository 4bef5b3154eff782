"""Codecs turn windows into tokens and back. `base` says what one is, and `registry` lists them."""
