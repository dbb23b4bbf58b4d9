"""Defines the one form in which the scaler describes a problem or a wait.

Like a condition in Kubernetes, it has a reason for machines, a message for people, and the time
since when it holds. `explain`, the events, the metrics and the log are all made from conditions.
"""

from enum import StrEnum

from msgspec import Struct

from scaler.plan.reading import RunningBuild, WaitingBuild, build_label


class Reason(StrEnum):
    """The reasons of our events. Users filter on these values, so they must not change.

    A pod that cannot start has one of three more: Unschedulable, ImageNotPulled and
    ContainerNotCreated. Those come from `cluster/pod_reports.py`.
    """

    POD_NOT_STARTED = "PodNotStarted"
    AGENT_NOT_REGISTERED = "AgentNotRegistered"
    FAILED_START = "FailedStart"
    SIDECAR_RUNS_ON = "SidecarRunsOn"
    AGENT_OFFLINE = "AgentOffline"
    AGENT_DISABLED = "AgentDisabled"
    AGENT_UNABLE = "AgentUnable"
    BUILD_IN_DOUBT = "BuildInDoubt"
    BUILD_LOST = "BuildLost"
    BUILD_UNMATCHED = "BuildUnmatched"
    PARALLEL_JOBS_USED_UP = "ParallelJobsUsedUp"
    NO_ROOM = "NoRoom"
    BACK_OFF = "BackOff"
    SETTING_IGNORED = "SettingIgnored"


POD_WITHOUT_AGENT = (Reason.AGENT_NOT_REGISTERED, Reason.FAILED_START)
"""The reasons for a pod that ran, or ended, without its agent coming online."""


class Condition(Struct, frozen=True, gc=False):
    reason: str | None
    """None if the condition is shown by `explain`, but is not worth an event of its own."""
    message: str
    since: float
    pod: str | None = None
    job_state: str = ""
    """The state of the pod's Job. It is empty once the Job has finished."""
    build: WaitingBuild | RunningBuild | None = None
    """For a waiting build, the message says why it waits. For a running build, the message
    continues a sentence that starts with the build, such as "is lost, as its pod was evicted"."""

    @property
    def sentence(self) -> str:
        """The message, together with the build that it is about."""
        if self.build is None:
            return self.message
        if isinstance(self.build, WaitingBuild):
            return f"{build_label(self.build)} waits: {self.message}"
        return f"{build_label(self.build)} {self.message}"

    @property
    def event_message(self) -> str:
        if self.pod is None or isinstance(self.build, WaitingBuild):
            return self.sentence
        return f"{self.pod}: {self.sentence}"
