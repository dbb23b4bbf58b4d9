"""Feeds the plan and acts on it. Nothing here decides a number. Start at `answer.py`."""
