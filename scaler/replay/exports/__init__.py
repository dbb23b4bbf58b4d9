"""Reads a pool's builds from the files that people have: from `history`, or exported from Azure.

`read.py` is the entry point. A file is read where its meaning is clear. Where a value is damaged or
could mean two things, the reader raises ValueError with the place, the cause and the fix.
"""
