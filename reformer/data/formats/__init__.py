"""Readers and writers of the file formats; `registry` lists them."""
