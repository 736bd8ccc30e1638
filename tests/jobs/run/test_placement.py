from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeagent.jobs.run.placement import choose, substitutes
from nodeagent.model.run import Location, NodeOffer, Participant


def fleet(places):
    """Each word is a node, as LOCATION or FABRIC@LOCATION. A node is named after its task."""
    return [
        Participant(
            str(task), "s", "r", NodeOffer("h", ("worker", task), place=Location(*where)), 1
        )
        for task, word in enumerate(places.split())
        for where in [word.strip("-").rpartition("@")[::2]]
    ]


@pytest.mark.parametrize(
    ("places", "ranks"),
    [
        ("- - - - - - - - - - - -", "0 1 2 3 4 5 6 7 8 9 10"),
        ("a b a b", "0 2 1 3"),
        ("a b b", "1 2"),
        ("- - a a", "2 3"),
        ("a a a b b", "3 4"),
        ("x/1 y/1 x/2 y/2 x/1 y/3", "0 4 2"),
        ("x/1 x/1 x/1 y/1 x/2", "0 1 2 4"),
        ("p@ q@ p@ q@", "0 2 1 3"),
        ("p@a q@a r@b r@c", "2 3"),
        ("p@a p@a q@b r@a", "0 1 3"),
        ("p@a q@b p@c q@b", "0 2 1 3"),
    ],
)
def test_a_domain_and_then_a_location_stays_together(places, ranks):
    chosen = choose(fleet(places)[::-1], len(ranks.split()))
    assert [each.node for each in chosen] == ranks.split()


@settings(max_examples=60)
@given(st.lists(st.from_regex(r"[pqr]@(-|[ab](/[12])?)", fullmatch=True), min_size=1), st.data())
def test_each_domain_has_consecutive_ranks_and_none_is_split_without_need(places, data):
    nodes = fleet(" ".join(places))
    size = data.draw(st.integers(1, len(nodes)))
    chosen = choose(nodes, size)
    domains = [name for name, _ in groupby(each.offer.place.fabric for each in chosen)]
    sizes = sorted((sum(word[0] == name for word in places) for name in "pqr"), reverse=True)
    assert len({each.node for each in chosen}) == size
    assert len(domains) == next(n for n in (1, 2, 3) if sum(sizes[:n]) >= size)


def test_a_standby_goes_to_the_hole_that_it_is_closest_to():
    standbys = fleet("x/2 y/1 p@z")
    holes = {0: Location("", "x/1"), 4: Location("", "x/2"), 5: Location("p", "y/1")}
    filled = substitutes(holes, standbys, ())
    assert {rank: each.node for rank, each in filled.items()} == {0: "1", 4: "0", 5: "2"}
