"""Gathers a snapshot, runs the plan, remembers answers and removes Jobs."""
