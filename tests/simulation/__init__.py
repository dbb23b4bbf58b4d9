"""A cluster, KEDA and Azure on a fake clock, around the real control layer. Start at `simulation.py`."""
