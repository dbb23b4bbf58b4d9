from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from scaler.config.file import parse_config
from scaler.config.quantity import quantity
from scaler.plan.budget.allot import allot, lineage
from scaler.plan.budget.claims import Claim
from scaler.plan.budget.fill import Filling
from scaler.plan.policy import PriorityClass, Share
from tests.support.budgets import ROWS, config_of, path_of


def budget_and_claims(row, held=None):
    resources, leaves, _ = ROWS[row]
    claims = [
        Claim(
            path_of(share),
            {name: quantity(amount) for name, amount in size.items()},
            1000,
            1000,
            held=(held or {}).get(n, 0),
        )
        for n, (share, size) in enumerate(leaves)
    ]
    return parse_config(config_of(resources, leaves)).policy.budgets["root"], claims


@pytest.mark.parametrize("row", ROWS)
def test_the_targets_of_an_empty_budget(row):
    allowances = allot(*budget_and_claims(row))
    assert [a.target for a in allowances] == [a.level for a in allowances] == ROWS[row][2]


@pytest.mark.parametrize(("big", "expected"), [(12, [0, 12, 0]), (9, [3, 9, 0])])
def test_only_what_fits_beside_the_held_jobs_is_admitted(big, expected):
    budget, claims = budget_and_claims("weights", {1: big})
    allowances = allot(budget, claims)
    assert [
        max(a.level, claim.held) for a, claim in zip(allowances, claims, strict=True)
    ] == expected
    assert (allowances[1].level, allowances[0].held_back_by) == (5, "root is 1 CPU short")


def cpus(amount):
    return {"cpu": amount * 1000}


def test_a_refusal_names_the_share_that_is_short():
    budget = Share("root", 1, cpus(12), (Share("root/dev", 1, cpus(4)),))
    (allowance,) = allot(budget, [Claim("root/dev", cpus(3), 2, 2)])
    assert (allowance.level, allowance.held_back_by) == (1, "root/dev is 2 CPU short")


def test_minimum_jobs_are_charged_first_and_items_come_before_warm_spares():
    budget = Share("root", 1, cpus(6))
    claims = [
        Claim("root", cpus(1), 2, 2, minimum=2),
        Claim("root", cpus(1), 0, 2),
        Claim("root", cpus(1), 3, 3),
    ]
    assert [a.level for a in allot(budget, claims)] == [2, 1, 3]


def test_warm_jobs_stay_within_the_part_that_endless_work_would_give():
    budget = Share("root", 1, cpus(8), (Share("root/a"), Share("root/b", 3)))
    warm, _ = allot(budget, [Claim("root/a", cpus(1), 0, 8), Claim("root/b", cpus(1), 0, 0)])
    assert (warm.level, warm.held_back_by) == (2, "its part for warm Jobs of root is 2 Jobs")


@pytest.mark.parametrize(("wait", "priority"), [(59 * 60, 100), (3600, 110), (9 * 3600, 130)])
def test_priority_ages_in_steps_up_to_its_max(wait, priority):
    assert PriorityClass(100, 10, 3600, 130).after(wait) == priority


def test_an_aged_priority_wins_one_job_even_beside_those_already_held():
    low = Claim(
        "root", cpus(1), 9, 9, held=1, priority=PriorityClass(100, 10, 3600, 130), wait=4 * 3600
    )
    high = Claim("root", cpus(1), 9, 9, held=3, priority=PriorityClass(125))
    assert [a.target for a in allot(Share("root", 1, cpus(4)), [low, high])] == [2, 2]


@st.composite
def trees(draw):
    def amounts(low, high):
        return st.fixed_dictionaries(
            {"cpu": st.integers(low, high), "memory": st.integers(low, high)}
        )

    def share(path, depth):
        children = tuple(
            share(f"{path}/{n}", depth + 1) for n in range(draw(st.integers(0, 3 - depth)))
        )
        limit = draw(amounts(4, 24) if depth == 0 else st.just({}) | amounts(1, 12))
        return Share(path, draw(st.integers(1, 9)), limit, children)

    budget = share("root", 0)
    leaves = st.sampled_from([each.path for each in budget.walk() if not each.children])
    rows = st.tuples(
        leaves,
        amounts(0, 5).filter(lambda size: any(size.values())),
        st.integers(0, 12),
        st.integers(0, 99),
    )
    return budget, [
        Claim(path, size, n, n, wait=wait)
        for path, size, n, wait in draw(st.lists(rows, max_size=6))
    ]


@settings(max_examples=200)
@given(trees())
def test_an_empty_budget_is_filled_up_to_its_limits_and_no_further(case):
    budget, claims = case
    levels = [allowance.level for allowance in allot(budget, claims)]

    def within_limits(counts):
        return all(
            sum(
                c.size[name] * n
                for c, n in zip(claims, counts, strict=True)
                if share.path in lineage(c.share)
            )
            <= most
            for share in budget.walk()
            for name, most in share.limit.items()
        )

    assert within_limits(levels)
    for number, claim in enumerate(claims):
        one_more = [level + (n == number) for n, level in enumerate(levels)]
        assert levels[number] == claim.wanted or (
            levels[number] < claim.wanted and not within_limits(one_more)
        )


@settings(max_examples=200)
@given(trees(), st.lists(st.integers(0, 3), min_size=12, max_size=12))
def test_giving_all_at_once_is_the_same_as_one_job_at_a_time(case, numbers):
    budget, drawn = case
    claims = [
        replace(claim, for_items=claim.wanted // 4, wanted=claim.wanted // 4 + warm, held=held)
        for claim, warm, held in zip(drawn, numbers, numbers[6:], strict=False)
    ]
    at_once = allot(budget, claims)
    with mock.patch.object(Filling, "_give_at_once", return_value=False):
        assert at_once == allot(budget, claims)
