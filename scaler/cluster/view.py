"""The ScaledJobs, Jobs and pods of the cluster, kept by ScaledJob as the watches report them."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster import records, wire
from scaler.cluster.records import JobRecord, PodRecord, ScaledJobSpec
from scaler.plan.job import Job, PodEnd
from scaler.plan.scaled_job import Key

FINISHED_SECONDS = 300
"""A finished Job is remembered for this long or two polls, even if KEDA deletes it at once."""


class Jobs(NamedTuple):
    unfinished: tuple[Job, ...] = ()
    finished: tuple[Job, ...] = ()


class View:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.scaled_jobs: dict[Key, ScaledJobSpec] = {}
        self.created: Counter[Key] = Counter()
        """A count of the Jobs that have appeared, by ScaledJob."""
        self.on_change: Callable[[Key], None] = lambda _: None
        self._records: dict[Key, tuple[Key, JobRecord]] = {}
        self._pods: dict[Key, dict[str, PodRecord]] = {}
        self._job_of_pod: dict[str, Key] = {}
        self._jobs: dict[Key, dict[str, Job]] = {}
        self._sorted: dict[Key, Jobs] = {}

    def has_pod(self, name: str) -> bool:
        return name in self._job_of_pod

    def runs_pod(self, name: str) -> bool:
        job = self._job_of_pod.get(name)
        pod = self._pods[job].get(name) if job else None
        return pod is not None and not pod.has_ended and pod.exited_at is None

    def jobs(self, owner: Key) -> Jobs:
        if owner not in self._sorted:
            if owner not in self._jobs:
                return Jobs()
            jobs = sorted(self._jobs[owner].values(), key=lambda job: (job.created_at, job.name))
            self._sorted[owner] = Jobs(
                tuple(job for job in jobs if job.finished_at is None),
                tuple(job for job in jobs if job.finished_at is not None),
            )
        return self._sorted[owner]

    def put_scaled_job(self, key: Key, item: wire.Scaled | None, *, listed: bool = False) -> None:
        del listed
        before = self.scaled_jobs.get(key)
        after = records.scaled_job(item) if item else None
        # KEDA rewrites the status on every poll, which is no change here.
        if after == before:
            return
        if after:
            self.scaled_jobs[key] = after
        else:
            del self.scaled_jobs[key]
        self.on_change(key)

    def put_job(self, key: Key, item: wire.Job | None, *, listed: bool = False) -> None:
        owner, known = self._records.get(key, (None, None))
        if item is None:
            if known and known.finished_at is None:
                self._forget(key)
            return
        new_owner = Key(key.namespace, item.metadata.labels.scaled_job)
        if known and (known.uid != item.metadata.uid or owner != new_owner):
            self._forget(key)
            known = None
        now = self._clock.now()
        record = records.job_record(item, known, now, listed=listed)
        if known is None and record.finished_at is not None:
            # The Job is history: its end, not this event, says how old.
            record = records.job_record(item, None, now, listed=True)
        if self._is_long_finished(new_owner, record):
            self._forget(key)
        elif record != known:
            self.created[new_owner] += known is None
            self._records[key] = (new_owner, record)
            self._rebuild(key)

    def put_pod(self, key: Key, item: wire.Pod | None, *, listed: bool = False) -> None:
        del listed
        if item is None:
            if job := self._job_of_pod.get(key.name):
                self._lose_pod(job, key.name)
            return
        for owner in item.metadata.owner_references:
            if owner.kind == "Job":
                job = self._job_of_pod[key.name] = Key(key.namespace, owner.name)
                pods, pod = self._pods.setdefault(job, {}), records.pod_record(item)
                if key.name in pods and pods[key.name].gated and not pod.gated:
                    self._restart_clock(job)
                pods[key.name] = pod
                self._rebuild(job)

    def sweep(self) -> None:
        """Forget Jobs that finished long ago, and the pods of Jobs that are not known."""
        oldest = self._clock.now() - FINISHED_SECONDS
        for key, (owner, record) in list(self._records.items()):
            if self._is_long_finished(owner, record):
                self._forget(key)
        for key in self._pods.keys() - self._records.keys():
            if all(pod.has_ended and pod.created_at < oldest for pod in self._pods[key].values()):
                self._forget(key)
        for key in self.created.keys() - self.scaled_jobs.keys():
            del self.created[key]

    def _is_long_finished(self, owner: Key, record: JobRecord) -> bool:
        spec = self.scaled_jobs.get(owner)
        kept = max(FINISHED_SECONDS, 2 * spec.polling_interval if spec else 0)
        return record.finished_at is not None and self._clock.now() - record.finished_at > kept

    def _lose_pod(self, job: Key, pod: str) -> None:
        if job in self._records and self._records[job][1].finished_at is not None:
            return  # A finished Job keeps its pods, which tell how it ended.
        last, now = self._pods[job].pop(pod), self._clock.now()
        end = last.end if last.has_ended else PodEnd(pod, now, last.farewell, killed=True)
        self._restart_clock(job, lost_pod=end)
        del self._job_of_pod[pod]
        self._rebuild(job)

    def _restart_clock(self, job: Key, lost_pod: PodEnd | None = None) -> None:
        """Give the Job the full time to start, from now."""
        if job in self._records:
            owner, record = self._records[job]
            now, lost_pod = self._clock.now(), lost_pod or record.lost_pod
            self._records[job] = (owner, replace(record, changed_at=now, lost_pod=lost_pod))

    def _rebuild(self, key: Key) -> None:
        if key not in self._records:
            return
        owner, record = self._records[key]
        job = records.with_pods(record, self._pods.get(key, {}).values())
        jobs = self._jobs.setdefault(owner, {})
        if jobs.get(key.name) != job:
            jobs[key.name] = job
            self._changed(owner)

    def _forget(self, key: Key) -> None:
        for pod in self._pods.pop(key, ()):
            self._job_of_pod.pop(pod, None)
        if key in self._records:
            owner, _ = self._records.pop(key)
            del self._jobs[owner][key.name]
            if not self._jobs[owner]:
                del self._jobs[owner]
            self._changed(owner)

    def _changed(self, owner: Key) -> None:
        self._sorted.pop(owner, None)
        self.on_change(owner)
