"""Decides how many of the wanted Jobs may start when several ScaledJobs share a budget.

Start reading at `admit.py`, which turns each ScaledJob into a claim on its budget. `allowances.py`
divides one budget among its claims, with the algorithm in `fill.py`. The rules are described for
users in docs/concepts/capacity.md.
"""
