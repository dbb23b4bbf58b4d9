"""Turns among clusters that run the same ScaledJob and whose servers cannot talk."""

import hashlib
from functools import lru_cache

from scaler.plan.work import Waiting


@lru_cache(maxsize=32_768)
def ranking(clusters: tuple[str, ...], request_id: int) -> tuple[str, ...]:
    """Never change this order: clusters upgrade at different times, and must still agree."""

    def score(name: str) -> bytes:
        return hashlib.sha256(f"{name}:{request_id}".encode()).digest()

    return tuple(sorted(clusters, key=score, reverse=True))


def is_our_turn(
    job: Waiting, clusters: tuple[str, ...], ours: str, takeover: int, now: float
) -> bool:
    place = ranking(clusters, job.id).index(ours)
    return place == 0 or now - job.queued_at >= place * takeover
