"""Decisions: plain functions of a snapshot and the time, with no I/O and no clock."""
