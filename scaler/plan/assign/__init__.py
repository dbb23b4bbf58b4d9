"""Which ScaledJob gets each waiting item. Start at `readings.py`."""
