"""The `demo` command, which shows the scaler at work without an Azure account or a cluster.

Start at `tour.py`, which runs the real server against small local stand-ins for Azure. The tests
extend these stand-ins in `tests/simulation/stand_ins/`.
"""
