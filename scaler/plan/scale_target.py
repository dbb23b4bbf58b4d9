"""Tells which agents of a pool run in the Deployment or StatefulSet that a ScaledObject scales.

Azure gives an agent any build that it can run, including builds that its trigger does not match. If
such a build were not counted, Kubernetes would remove a pod that is busy. The scaler does not watch
these pods, so it goes by the names that Kubernetes gives them.
"""

import re
from functools import lru_cache

from msgspec import Struct

from scaler.plan.evidence.job_agents import LONGEST_PREFIX
from scaler.plan.reading import RunningBuild

_HASH_LENGTHS = range(5, 11)
_SUFFIX_LENGTH = 5
_WINDOWS_HOST_LENGTH = 15
# This matches NAME-ORDINAL, NAME-HASH-xxxxx, and any name that is as long as a name which Kubernetes
# (63 characters) or Windows (15 characters) has cut.
_POD_OF_ANY_WORKLOAD = re.compile(r".+-[0-9]+|.+-[a-z0-9]{5,10}-[a-z0-9]{5}|.{63}|.{15}")


class ScaleTarget(Struct, frozen=True):
    """The workload in a ScaledObject's `scaleTargetRef`."""

    name: str | None
    """None if the ScaledObject could not be read."""
    unknown_because: str = ""
    """Why the ScaledObject could not be read."""

    def runs(self, build: RunningBuild) -> bool:
        """Return whether the build's agent is named like one of this workload's pods.

        While the workload's name is unknown, the pod name of any workload matches.
        """
        pods = _pod_names(self.name) if self.name else _POD_OF_ANY_WORKLOAD
        return bool(pods.fullmatch(build.agent) or pods.fullmatch(build.host))


@lru_cache(maxsize=4096)
def _pod_names(workload: str) -> re.Pattern[str]:
    """Return a pattern for the workload's pod names and host names.

    A StatefulSet's pod is called NAME-ORDINAL, and a Deployment's pod NAME-HASH-xxxxx.
    """
    patterns = [re.escape(workload) + "-[0-9]+"]
    for hash_length in _HASH_LENGTHS:
        # A NUL stands for each random character, so that the name can be cut as Kubernetes and
        # Windows cut it.
        prefix = f"{workload}-" + "\0" * hash_length + "-"
        pod = prefix[:LONGEST_PREFIX] + "\0" * _SUFFIX_LENGTH
        windows_host = pod[:_WINDOWS_HOST_LENGTH]
        patterns += [re.escape(pod), re.escape(windows_host)]
    return re.compile("|".join(patterns).replace("\0", "[a-z0-9]"))
