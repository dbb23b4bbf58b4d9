"""Decides which ScaledJob gets each waiting item, so that one item starts one Job.

Several ScaledJobs can read the same pool or queue, and each would otherwise start a Job for the same
item. Start reading at `assignments.py`, which calls most of the other modules. `overdue.py` runs
afterwards, and brings in a second ScaledJob for items that have waited too long.
"""
