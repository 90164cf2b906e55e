from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.environments.pythons.choice import share_pythons

PYTHONS = ["3.12", "3.11", "3.10", "3.9"]


@given(st.lists(st.sets(st.sampled_from(PYTHONS)), max_size=8))
def test_every_item_gets_a_python_that_suits_it_and_changes_only_where_it_must(offers):
    items = range(len(offers))
    chosen = share_pythons(items, PYTHONS, lambda run, python: all(python in offers[item] for item in run))
    assert set(chosen) == {item for item in items if offers[item]}
    assert all(python in offers[item] for item, python in chosen.items())
    common = [python for python in PYTHONS if all(python in offers[item] for item in chosen)]
    if common and chosen:
        assert set(chosen.values()) == {common[0]}
    for earlier, later in pairwise(sorted(chosen)):
        assert chosen[earlier] == chosen[later] or chosen[earlier] not in offers[later]
