"""Shows what waits and idle time a setup would give on a pool's real builds, without a cluster.

`builds.py` reads the recorded builds, and `setups.py` describes the ScaledJobs to try them on.
`engine.py` runs them through the real plan and KEDA's arithmetic (`keda.py`) on a simulated pool
(`simulated_pool.py`), in which a pipeline's later stages wait for its earlier ones (`stages.py`).
`rows.py` turns each run into figures, which `report.py` and `page.py` present. Start at `engine.py`.
"""
