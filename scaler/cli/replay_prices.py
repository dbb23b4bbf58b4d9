"""Parses the values of `replay --price`, which turn idle hours into money.

`--price 0.20` applies to every ScaledJob, and `--price gpu=3.50` to one. Money and hours cannot be
added up, so once one ScaledJob has a price, all of them need one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from scaler.cli.replay_manifests import find_scaled_job
from scaler.failure import ErrorKind, Failure
from scaler.replay.setups import ReplayedScaledJob
from scaler.text import listed, quoted

_AMOUNT = re.compile(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+")


def with_prices(
    scaled_jobs: tuple[ReplayedScaledJob, ...], texts: Sequence[str]
) -> tuple[ReplayedScaledJob, ...]:
    """Return the ScaledJobs with their prices. Raise Failure if a price is wrong or missing."""
    if not texts:
        return scaled_jobs

    default_price = None
    prices = {}
    for text in texts:
        name, _, amount = text.rpartition("=")
        try:
            if name:
                prices[find_scaled_job(name, scaled_jobs)] = _parse_amount(amount)
            else:
                default_price = _parse_amount(amount)
        except ValueError as error:
            raise Failure(ErrorKind.INVALID, f"--price {quoted(text)}: {error}") from None

    priced = tuple(
        replace(scaled_job, price=prices.get(index, default_price))
        for index, scaled_job in enumerate(scaled_jobs)
    )
    without_price = [scaled_job.name for scaled_job in priced if scaled_job.price is None]
    if without_price:
        raise Failure(
            ErrorKind.INVALID,
            f"--price: there is no price for {listed(without_price)}; add --price NAME=AMOUNT for "
            "each, or --price AMOUNT for all the others",
        )
    return priced


def _parse_amount(text: str) -> float:
    if not _AMOUNT.fullmatch(text.strip()):
        raise ValueError(
            "give what one Job costs for an hour as a plain number with a decimal point, such as 0.25"
        )
    return float(text)
