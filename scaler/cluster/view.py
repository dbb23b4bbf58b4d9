"""An in-memory copy of the cluster's ScaledJobs, with the Jobs and pods of each.

KEDA's calls are answered from this copy, without a request to the API server. Three watches feed it
through the `put_` methods. Their events come in any order, so a pod can arrive before its Job.
Finished Jobs are remembered for a while, because the way a Job ended affects the backoff.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.job_records import JobRecord, job_record, job_with_pods
from scaler.cluster.pod_records import PodRecord, pod_record
from scaler.cluster.scaled_jobs import ScaledJobSpec, scaled_job_spec
from scaler.plan.job import Job, PodEnd
from scaler.plan.scaled_job import Key

_KEEP_FINISHED_SECONDS = 300
"""A finished Job is remembered for this long or for two polls, even if KEDA deletes it at once."""


class Jobs(NamedTuple):
    """The Jobs of one ScaledJob, oldest first."""

    unfinished: tuple[Job, ...] = ()
    finished: tuple[Job, ...] = ()


class _KnownJob(NamedTuple):
    owner: Key
    """The ScaledJob that the Job belongs to."""
    record: JobRecord


class ClusterView:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.scaled_jobs: dict[Key, ScaledJobSpec] = {}
        self.created_job_counts: Counter[Key] = Counter()
        """How many Jobs of each ScaledJob have appeared so far."""
        self.on_change: Callable[[Key], None] = lambda _: None
        """Called with the key of a ScaledJob whenever its settings or its Jobs change."""

        # What the watches have reported.
        self._known_jobs: dict[Key, _KnownJob] = {}
        self._pods_by_job: dict[Key, dict[str, PodRecord]] = {}
        self._job_by_pod_name: dict[str, Key] = {}

        # What is derived from that, for each ScaledJob.
        self._jobs_by_owner: dict[Key, dict[str, Job]] = {}
        self._sorted_jobs_cache: dict[Key, Jobs] = {}

    def has_pod(self, name: str) -> bool:
        """Return whether a Job in any namespace has a pod of this name, running or not."""
        return name in self._job_by_pod_name

    def runs_pod(self, name: str) -> bool:
        """Return whether a pod of this name has not ended, and no main container has exited."""
        job_key = self._job_by_pod_name.get(name)
        if job_key is None:
            return False
        pod = self._pods_by_job[job_key].get(name)
        return pod is not None and not pod.has_ended and pod.exited_at is None

    def jobs(self, owner: Key) -> Jobs:
        """Return the Jobs of the ScaledJob."""
        if owner in self._sorted_jobs_cache:
            return self._sorted_jobs_cache[owner]
        if owner not in self._jobs_by_owner:
            return Jobs()

        unsorted = self._jobs_by_owner[owner].values()
        oldest_first = sorted(unsorted, key=lambda job: (job.created_at, job.name))
        jobs = Jobs(
            unfinished=tuple(job for job in oldest_first if job.finished_at is None),
            finished=tuple(job for job in oldest_first if job.finished_at is not None),
        )
        self._sorted_jobs_cache[owner] = jobs
        return jobs

    def put_scaled_job(
        self, key: Key, scaled_job: wire.ScaledResource | None, *, from_list: bool = False
    ) -> None:
        """Add or update the ScaledJob, or remove it if `scaled_job` is None."""
        spec = scaled_job_spec(scaled_job) if scaled_job else None
        # KEDA rewrites the status on every poll, which changes nothing that the scaler uses.
        if spec == self.scaled_jobs.get(key):
            return
        if spec:
            self.scaled_jobs[key] = spec
        else:
            del self.scaled_jobs[key]
        self.on_change(key)

    def put_job(self, key: Key, job: wire.Job | None, *, from_list: bool = False) -> None:
        """Add or update the Job. If `job` is None it was deleted, and is forgotten unless finished."""
        known = self._known_jobs.get(key)
        if job is None:
            if known and known.record.finished_at is None:
                self._forget_job(key)
            return

        owner = Key(key.namespace, job.metadata.labels.scaled_job)
        if known and (known.record.uid != job.metadata.uid or known.owner != owner):
            # A Job with the same name but another uid or owner counts as a new Job.
            self._forget_job(key)
            known = None
        previous = known.record if known else None

        now = self._clock.now()
        record = job_record(job, previous, now, from_list=from_list)
        if previous is None and record.finished_at is not None:
            # A Job that is already finished when it first appears may have finished long before
            # this event, so its times are taken from Kubernetes.
            record = job_record(job, None, now, from_list=True)

        if self._finished_long_ago(owner, record):
            self._forget_job(key)
        elif record != previous:
            if previous is None:
                self.created_job_counts[owner] += 1
            self._known_jobs[key] = _KnownJob(owner, record)
            self._rebuild_job(key)

    def put_pod(self, key: Key, pod: wire.Pod | None, *, from_list: bool = False) -> None:
        """Add or update the pod, or remove it if `pod` is None."""
        if pod is None:
            self._remove_pod(key.name)
            return
        for owner in pod.metadata.owner_references:
            if owner.kind == "Job":
                self._put_pod_of_job(Key(key.namespace, owner.name), key.name, pod)

    def sweep(self) -> None:
        """Forget what is too old to matter. Call this regularly, because no event triggers it."""
        for job_key, known in list(self._known_jobs.items()):
            if self._finished_long_ago(known.owner, known.record):
                self._forget_job(job_key)

        # Pods whose Job is unknown are kept for a while, because the Job may still arrive.
        cutoff = self._clock.now() - _KEEP_FINISHED_SECONDS
        for job_key in self._pods_by_job.keys() - self._known_jobs.keys():
            pods = self._pods_by_job[job_key].values()
            if all(pod.has_ended and pod.created_at < cutoff for pod in pods):
                self._forget_job(job_key)

        for deleted_scaled_job in self.created_job_counts.keys() - self.scaled_jobs.keys():
            del self.created_job_counts[deleted_scaled_job]

    def _finished_long_ago(self, owner: Key, record: JobRecord) -> bool:
        if record.finished_at is None:
            return False
        keep_seconds = _KEEP_FINISHED_SECONDS
        if owner in self.scaled_jobs:
            keep_seconds = max(keep_seconds, 2 * self.scaled_jobs[owner].polling_interval)
        return self._clock.now() - record.finished_at > keep_seconds

    def _put_pod_of_job(self, job_key: Key, name: str, pod: wire.Pod) -> None:
        self._job_by_pod_name[name] = job_key
        pods = self._pods_by_job.setdefault(job_key, {})
        previous = pods.get(name)
        record = pod_record(pod)
        # The time that a pod spent behind a scheduling gate does not count against its Job.
        if previous and previous.gated and not record.gated:
            self._restart_start_timer(job_key)
        pods[name] = record
        self._rebuild_job(job_key)

    def _remove_pod(self, name: str) -> None:
        job_key = self._job_by_pod_name.get(name)
        if job_key is None:
            return
        # A finished Job keeps its pods, because they tell how it ended.
        known = self._known_jobs.get(job_key)
        if known and known.record.finished_at is not None:
            return

        pod = self._pods_by_job[job_key].pop(name)
        del self._job_by_pod_name[name]
        end = pod.end
        if not pod.has_ended:
            end = PodEnd(name, self._clock.now(), pod.deletion_reason, killed=True)
        self._restart_start_timer(job_key, lost_pod=end)
        self._rebuild_job(job_key)

    def _restart_start_timer(self, job_key: Key, lost_pod: PodEnd | None = None) -> None:
        """Give the Job the full time to start, from now. Also record how a lost pod ended."""
        known = self._known_jobs.get(job_key)
        if known is None:
            return
        record = replace(
            known.record,
            start_timer_from=self._clock.now(),
            lost_pod=lost_pod or known.record.lost_pod,
        )
        self._known_jobs[job_key] = _KnownJob(known.owner, record)

    def _rebuild_job(self, job_key: Key) -> None:
        """Combine the Job's record with its pods again, and announce the result if it differs."""
        known = self._known_jobs.get(job_key)
        if known is None:
            return
        pods = self._pods_by_job.get(job_key, {})
        job = job_with_pods(known.record, pods.values())
        jobs = self._jobs_by_owner.setdefault(known.owner, {})
        if jobs.get(job_key.name) != job:
            jobs[job_key.name] = job
            self._announce_change(known.owner)

    def _forget_job(self, job_key: Key) -> None:
        """Remove the Job and its pods from the view."""
        for pod_name in self._pods_by_job.pop(job_key, {}):
            self._job_by_pod_name.pop(pod_name, None)

        known = self._known_jobs.pop(job_key, None)
        if known is None:
            return
        jobs = self._jobs_by_owner[known.owner]
        del jobs[job_key.name]
        if not jobs:
            del self._jobs_by_owner[known.owner]
        self._announce_change(known.owner)

    def _announce_change(self, owner: Key) -> None:
        self._sorted_jobs_cache.pop(owner, None)
        self.on_change(owner)
