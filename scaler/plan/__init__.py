"""Decides how many Jobs each ScaledJob should have.

Everything in this package is a plain function of its arguments: nothing does I/O or reads a clock.
`plan(snapshot, memory)` in `cycle.py` takes what is known about a group of ScaledJobs
(`snapshot.py`) and what the previous plan left behind (`memory.py`), and runs these steps:

1. Observe (`observe.py`): give each Job a state (`job_causes.py`), note whether the Job has started
   or failed (`start_results.py`), and count how many more Jobs each ScaledJob could start
   (`capacity.py`, `backoff.py`, `retries.py`, `expectations.py`).
2. Assign (`assign/`): give each waiting build or message to one ScaledJob.
3. Forecast (`warm/`): work out how many spares the coming builds need.
4. Defer (`parallel_jobs.py`): start no Job for a build that would only wait for a parallel job.
5. Add overdue work (`assign/overdue.py`): let the next ScaledJob count work that has waited too long.
6. Prewarm (`next_stage/`): add spares for the builds that usually follow the running ones.
7. Want (`job_counts.py`, `want.py`): turn each ScaledJob's items and Jobs into a number of Jobs.
8. Admit (`budget/`): lower that number to what the ScaledJob's budget allows.
9. Decide (`decide.py`): record the level with its reasons (`reasons.py`), and choose the Jobs that
   may be removed (`removal/`).

After a plan, `conditions/` works out what to tell users, and `counters.py` updates the metrics.
Neither changes a level. A caller whose Jobs the scaler cannot see gets no plan, and is sized by
`without_cluster_state.py`.
"""
