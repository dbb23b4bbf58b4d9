"""A simulated cluster, KEDA and Azure, in which tests run the scaler's real control layer.

The simulation has a fake clock, so a test can let hours pass in a moment. Read `simulation.py` first,
which connects the parts, and then `workload.py`, which lists what a test can set up. Tests that need
real HTTP use the servers in `stand_ins/` and `entra.py` instead.
"""
