from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from scaler.plan.assign.clusters import ranking
from scaler.plan.assign.flow import match

CLASSES = st.lists(
    st.tuples(st.integers(1, 2), st.lists(st.integers(0, 2), unique=True)), max_size=3
)


def best_by_brute_force(classes, places):
    """Of all ways to place the jobs: the most in all, then the most of the oldest classes."""
    jobs = [
        (number, [None, *options])
        for number, (count, options) in enumerate(classes)
        for _ in range(count)
    ]
    outcomes = (
        [
            sum(seat is not None for (own, _), seat in zip(jobs, choice, strict=True) if own == n)
            for n in range(len(classes))
        ]
        for choice in product(*(options for _, options in jobs))
        if all(choice.count(seat) <= free for seat, free in enumerate(places))
    )
    return max(outcomes, key=lambda covered: (sum(covered), covered))


@settings(max_examples=400)
@given(CLASSES, st.lists(st.integers(0, 2), min_size=3, max_size=3))
def test_the_matching_equals_the_brute_force_optimum(classes, places):
    left = places.copy()
    taken = match([count for count, _ in classes], [options for _, options in classes], left)
    assert [sum(seats.values()) for seats in taken] == best_by_brute_force(classes, places)
    assert all(
        set(seats) <= set(options) for seats, (_, options) in zip(taken, classes, strict=True)
    )
    assert [free - sum(seats.get(n, 0) for seats in taken) for n, free in enumerate(places)] == left
    assert min(left) >= 0


def test_a_chain_of_moves_makes_room():
    assert match([1, 1, 1], [[0, 1], [1, 2], [0]], [1, 1, 1]) == [{1: 1}, {2: 1}, {0: 1}]


def test_the_ranking_of_clusters_is_fixed_for_good():
    """Checked with: printf east:1 | sha256sum"""
    assert "".join(ranking(("east", "west"), job)[0][0] for job in range(1, 9)) == "eweweeew"
