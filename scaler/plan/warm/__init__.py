"""Decides how many Jobs to start before there is work for them, so that builds wait less.

`schedule.py` does this by the hours that the user gives in `warmSchedule`. The other modules learn
the number from past builds, for ScaledJobs that have `targetWaitSeconds`. Start at `learn.py`, which
finds the new builds (`arrivals.py`), records them (`history.py`) and forecasts the next ones
(`chances.py` and `forecast.py`). The spares for `prewarmNextStage` have a package of their own,
`next_stage`, which shares the history and `attribution.py`.
"""
