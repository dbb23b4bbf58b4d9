"""Parses what users write: the metadata of triggers, and the server's config file.

Both are parsed once into immutable records, so the rest of the scaler never handles raw text. Start
with `trigger.py` for metadata, and with `file.py` for the config file. The server and the `check`
command both use this package, so they report the same mistakes.
"""
