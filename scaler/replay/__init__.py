"""Runs recorded builds through the real plan and KEDA's rule. Start at `engine.py`."""
