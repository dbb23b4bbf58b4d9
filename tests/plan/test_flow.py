"""Tests the two algorithms on which the assignment of builds rests.

The first places as many items as possible on existing Jobs, and is compared with a search through all
possible placements. The second ranks the clusters for a build, and must never change its results.
"""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaler.plan.assign.clusters import ranking
from scaler.plan.assign.flow import match

# There are three bins and up to three kinds. A kind is its number of items and the bins it may use.
KINDS = st.lists(st.tuples(st.integers(1, 2), st.lists(st.integers(0, 2), unique=True)), max_size=3)
SLOTS_OF_BINS = st.lists(st.integers(0, 2), min_size=3, max_size=3)


def best_by_brute_force(item_counts, bins_by_kind, slots):
    """Return how many items of each kind the best of all possible placements places.

    The best placement places the most items in total, and then the most of the earliest kinds.
    """
    kind_of_item = [kind for kind, count in enumerate(item_counts) for _ in range(count)]
    # None stands for leaving the item without a bin.
    choices_of_item = [[None, *bins_by_kind[kind]] for kind in kind_of_item]

    outcomes = []
    for placement in product(*choices_of_item):
        if any(placement.count(index) > free for index, free in enumerate(slots)):
            continue
        placed_by_kind = [0] * len(item_counts)
        for kind, chosen_bin in zip(kind_of_item, placement, strict=True):
            if chosen_bin is not None:
                placed_by_kind[kind] += 1
        outcomes.append(placed_by_kind)
    return max(outcomes, key=lambda placed_by_kind: (sum(placed_by_kind), placed_by_kind))


@pytest.mark.slow
@settings(max_examples=400)
@given(KINDS, SLOTS_OF_BINS)
def test_matching_places_as_many_items_as_the_best_possible_placement(kinds, slots):
    item_counts = [count for count, _ in kinds]
    bins_by_kind = [bins for _, bins in kinds]
    free_slots = slots.copy()

    placements = match(item_counts, bins_by_kind, free_slots)

    placed_by_kind = [sum(items_by_bin.values()) for items_by_bin in placements]
    assert placed_by_kind == best_by_brute_force(item_counts, bins_by_kind, slots)
    for items_by_bin, allowed_bins in zip(placements, bins_by_kind, strict=True):
        assert set(items_by_bin) <= set(allowed_bins)
    for index, initial_slots in enumerate(slots):
        used_slots = sum(items_by_bin.get(index, 0) for items_by_bin in placements)
        assert free_slots[index] == initial_slots - used_slots
    assert min(free_slots) >= 0


def test_earlier_items_move_to_other_bins_to_free_a_slot_for_a_later_item():
    # Kinds 0 and 1 take bins 0 and 1 at first. Kind 2 fits only bin 0, so both have to move up.
    bins_by_kind = [[0, 1], [1, 2], [0]]

    placements = match(item_counts=[1, 1, 1], bins_by_kind=bins_by_kind, free_slots=[1, 1, 1])

    assert placements == [{1: 1}, {2: 1}, {0: 1}]


def test_the_ranking_of_clusters_never_changes():
    first_clusters = [ranking(("east", "west"), build_id)[0] for build_id in range(1, 9)]

    # The higher hash wins. To check build 1, run `printf east:1 | sha256sum`, and the same for west.
    assert first_clusters == ["east", "west", "east", "west", "east", "east", "east", "west"]
