"""Trigger metadata and the config file, parsed once into frozen types."""
