"""How many of the wanted Jobs a budget admits. Start at `admit.py`."""
