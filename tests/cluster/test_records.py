"""The scaler must read a ScaledJob's settings as KEDA does.

That includes the defaults for fields that are left out, and values that contradict each other.
"""

import msgspec
import pytest

from scaler.cluster import wire
from scaler.cluster.scaled_jobs import scaled_job_spec

REPLICA_COUNTS = {
    "the defaults are 0 and 100": ({}, 0, 100),
    "the default maximum is 100 above the minimum": ({"minReplicaCount": 2}, 2, 102),
    "the maximum wins over the minimum": ({"minReplicaCount": 5, "maxReplicaCount": 3}, 3, 3),
}


@pytest.mark.parametrize(
    ("spec", "minimum", "maximum"), REPLICA_COUNTS.values(), ids=REPLICA_COUNTS
)
def test_replica_counts_follow_keda(spec, minimum, maximum):
    scaled_job = scaled_job_spec(msgspec.convert({"spec": spec}, wire.ScaledResource))

    assert (scaled_job.minimum, scaled_job.maximum) == (minimum, maximum)
