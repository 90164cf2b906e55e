import math

from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.diagnosis.releases.boundary_search import boundary, from_both_ends, galloping, next_probe


def search(truth):
    answers = {}
    while (position := next_probe(answers, from_both_ends(len(truth), answers))) is not None:
        assert position not in answers
        answers[position] = truth[position]
    return answers


@st.composite
def histories(draw):
    """One flip, in either direction, and some releases that cannot tell."""
    count = draw(st.integers(2, 200))
    flip, first = draw(st.integers(1, count - 1)), draw(st.booleans())
    silent = draw(st.sets(st.integers(0, count - 1), max_size=12))
    return [None if at in silent else first ^ (at >= flip) for at in range(count)]


@given(histories())
def test_it_finds_what_trying_every_release_would(truth):
    assert boundary(search(truth)) == boundary(dict(enumerate(truth)))


@given(st.integers(2, 2000), st.data())
def test_it_halves(count, data):
    flip = data.draw(st.integers(1, count - 1))
    assert len(search([at >= flip for at in range(count)])) <= 2 + math.ceil(math.log2(count))


@given(st.lists(st.sampled_from([True, False, None]), min_size=1, max_size=40))
def test_whatever_the_history_a_boundary_is_a_true_flip_with_only_silence_inside(truth):
    told = [answer for answer in truth if answer is not None]
    ends = boundary(search(truth))
    assert bool(ends) == bool(told and told[0] != told[-1])
    if ends:
        assert {truth[ends[0]], truth[ends[1]]} == {True, False}
        assert set(truth[ends[0] + 1 : ends[1]]) <= {None}


def test_a_long_run_of_silent_releases_is_not_walked_through():
    truth = [False] * 20 + [True] * 10 + [None] * 60 + [True] * 10
    answers = search(truth)
    assert (boundary(answers), len(answers) < 15) == ((19, 20), True)


def test_galloping_starts_next_door():
    assert list(galloping(10)) == [1, 2, 4, 8]
