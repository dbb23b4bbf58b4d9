"""Which ScaledJob gets each waiting item. Start at `backlogs.py`."""
