"""Measurements, each beside its baseline. Run by `make bench`."""
