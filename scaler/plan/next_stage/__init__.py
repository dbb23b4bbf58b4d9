"""Starts spares for the builds that usually follow a running build, for `prewarmNextStage`.

Most builds are queued just after another build of the same pipeline run has ended. Such a build is
called a follower. Start at `prewarm.py`, which follows the pool's runs (`runs.py`), works out which
builds followed which (`steps.py`), remembers that (`followers.py`) and decides when spares are due
(`spares.py`). The rule is described for users in docs/concepts/next-stage.md.

In these modules, a "Job" is a Kubernetes Job and a "job" is a job of a pipeline. A spare is an agent
that is started before there is a build for it. The lead is the time that a spare needs to come online.
"""
