"""Tests how one budget is divided among its claims at a single moment.

The first tests use examples with known answers, and the last two check rules on random budgets.
How budgets behave over time is tested in tests/control/test_capacity.py.
"""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from scaler.config.file import parse_config
from scaler.config.quantity import quantity
from scaler.plan.budget.allowances import divide_budget
from scaler.plan.budget.claims import Claim
from scaler.plan.budget.fill import Filling
from scaler.plan.budget.shares import path_and_ancestors
from scaler.plan.policy import PriorityClass, Share
from tests.support.budgets import ROWS, config_of, path_of

HOUR = 3600
ENDLESS = 1000
MAX_CLAIMS = 6
LOW_CLASS = PriorityClass(base=100, step=10, every_seconds=HOUR, maximum=130)


def cpus(count):
    return {"cpu": count * 1000}


def budget_of_example(example):
    config = parse_config(config_of(example.resources, example.scaled_jobs))
    return config.policy.budgets["root"]


def endless_claims(example):
    claims = []
    for share, requests in example.scaled_jobs:
        size = {resource: quantity(amount) for resource, amount in requests.items()}
        claims.append(Claim(path_of(share), size, for_items=ENDLESS, wanted=ENDLESS))
    return claims


def levels_of(allowances):
    return [allowance.level for allowance in allowances]


def targets_of(allowances):
    return [allowance.target for allowance in allowances]


@pytest.mark.parametrize("name", ROWS)
def test_an_empty_budget_admits_the_fair_targets_at_once(name):
    example = ROWS[name]

    allowances = divide_budget(budget_of_example(example), endless_claims(example))

    assert targets_of(allowances) == example.targets
    assert levels_of(allowances) == example.targets


@pytest.mark.parametrize(("held_by_big", "expected_jobs"), [(12, [0, 12, 0]), (9, [3, 9, 0])])
def test_only_jobs_that_fit_beside_the_held_jobs_are_admitted(held_by_big, expected_jobs):
    # The budget has 12 CPU, and the targets of `side`, `big` and `little` are 6, 5 and 1.
    example = ROWS["weights"]
    claims = endless_claims(example)
    claims[1] = replace(claims[1], held=held_by_big)

    side, big, little = divide_budget(budget_of_example(example), claims)

    assert [side.level, max(big.level, held_by_big), little.level] == expected_jobs
    assert big.level == 5
    assert side.held_back_by == "root is 1 CPU short"


def test_a_refusal_names_the_share_that_is_short():
    dev = Share("root/dev", limit=cpus(4))
    budget = Share("root", limit=cpus(12), children=(dev,))
    claim = Claim("root/dev", cpus(3), for_items=2, wanted=2)

    (allowance,) = divide_budget(budget, [claim])

    # Two Jobs would need 6 CPU, and the share allows 4.
    assert allowance.level == 1
    assert allowance.held_back_by == "root/dev is 2 CPU short"


def test_minimum_jobs_come_first_then_jobs_for_items_then_warm_jobs():
    budget = Share("root", limit=cpus(6))
    with_minimum = Claim("root", cpus(1), for_items=2, wanted=2, minimum=2)
    only_warm = Claim("root", cpus(1), for_items=0, wanted=2)
    with_items = Claim("root", cpus(1), for_items=3, wanted=3)

    allowances = divide_budget(budget, [with_minimum, only_warm, with_items])

    assert levels_of(allowances) == [2, 1, 3]


def test_warm_jobs_stay_within_the_fair_share_even_if_the_budget_is_unused():
    shares = (Share("root/a", weight=1), Share("root/b", weight=3))
    budget = Share("root", limit=cpus(8), children=shares)
    only_warm = Claim("root/a", cpus(1), for_items=0, wanted=8)
    without_work = Claim("root/b", cpus(1), for_items=0, wanted=0)

    allowance, _ = divide_budget(budget, [only_warm, without_work])

    # The fair share of `a` is a quarter of the 8 CPU.
    assert allowance.level == 2
    assert allowance.held_back_by == (
        "its part of the budget root is 2 Jobs, and warm Jobs may not exceed that"
    )


@pytest.mark.parametrize(
    ("wait_seconds", "priority"), [(HOUR - 60, 100), (HOUR, 110), (9 * HOUR, 130)]
)
def test_priority_rises_in_steps_up_to_its_maximum(wait_seconds, priority):
    assert LOW_CLASS.priority_after(wait_seconds) == priority


def test_priority_gained_by_waiting_wins_one_job_more_than_is_held():
    budget = Share("root", limit=cpus(4))
    busy = Claim("root", cpus(1), for_items=9, wanted=9)
    # After four hours, the priority of the low class has risen from 100 to 130.
    low = replace(busy, held=1, priority=LOW_CLASS, wait_seconds=4 * HOUR)
    high = replace(busy, held=3, priority=PriorityClass(base=125))

    allowances = divide_budget(budget, [low, high])

    assert targets_of(allowances) == [2, 2]


def resources_between(least, most):
    amounts = st.integers(least, most)
    return st.fixed_dictionaries({"cpu": amounts, "memory": amounts})


def draw_share(draw, path, depth):
    """Draw a share with the shares below it. The root always has a limit, and others may have."""
    child_count = draw(st.integers(0, 3 - depth))
    children = [draw_share(draw, f"{path}/{index}", depth + 1) for index in range(child_count)]
    root_limits = resources_between(4, 24)
    optional_limits = st.just({}) | resources_between(1, 12)
    limit = draw(root_limits if depth == 0 else optional_limits)
    weight = draw(st.integers(1, 9))
    return Share(path, weight, limit, tuple(children))


@st.composite
def claims_on(draw, budget):
    """Draw a claim that holds nothing and wants no warm Jobs."""
    leaf_paths = [share.path for share in budget.walk() if not share.children]
    path = draw(st.sampled_from(leaf_paths))
    size = draw(resources_between(0, 5).filter(lambda size: any(size.values())))
    jobs = draw(st.integers(0, 12))
    wait_seconds = draw(st.integers(0, 99))
    return Claim(path, size, for_items=jobs, wanted=jobs, wait_seconds=wait_seconds)


@st.composite
def budgets_with_claims(draw):
    budget = draw_share(draw, "root", depth=0)
    claims = draw(st.lists(claims_on(budget), max_size=MAX_CLAIMS))
    return budget, claims


def is_within_limits(budget, claims, job_counts):
    for share in budget.walk():
        for resource, limit in share.limit.items():
            used = sum(
                claim.size[resource] * jobs
                for claim, jobs in zip(claims, job_counts, strict=True)
                if share.path in path_and_ancestors(claim.share)
            )
            if used > limit:
                return False
    return True


@pytest.mark.slow
@settings(max_examples=200)
@given(budgets_with_claims())
def test_an_empty_budget_is_filled_up_to_its_limits_and_no_further(budget_and_claims):
    budget, claims = budget_and_claims

    levels = levels_of(divide_budget(budget, claims))

    assert is_within_limits(budget, claims, levels)
    for index, claim in enumerate(claims):
        assert levels[index] <= claim.wanted
        if levels[index] < claim.wanted:
            with_another_job = levels.copy()
            with_another_job[index] += 1
            assert not is_within_limits(budget, claims, with_another_job)


SMALL_JOB_COUNTS = st.lists(st.integers(0, 3), min_size=MAX_CLAIMS, max_size=MAX_CLAIMS)


@pytest.mark.slow
@settings(max_examples=200)
@given(budgets_with_claims(), SMALL_JOB_COUNTS, SMALL_JOB_COUNTS)
def test_adding_all_jobs_at_once_gives_the_same_result_as_one_at_a_time(
    budget_and_claims, warm_counts, held_counts
):
    budget, large_claims = budget_and_claims
    claims = []
    for claim, warm, held in zip(large_claims, warm_counts, held_counts, strict=False):
        # Jobs are added at once only if all of them fit, so the claims must be small.
        for_items = claim.wanted // 4
        claims.append(replace(claim, for_items=for_items, wanted=for_items + warm, held=held))

    at_once = divide_budget(budget, claims)
    with mock.patch.object(Filling, "_add_all_at_once", return_value=False):
        one_at_a_time = divide_budget(budget, claims)

    assert at_once == one_at_a_time
