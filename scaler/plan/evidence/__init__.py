"""What the readings show of each Job, for `observe.py` to judge."""
