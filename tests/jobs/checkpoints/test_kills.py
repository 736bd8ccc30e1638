"""Whenever the copiers are killed, all ranks resume alike, from no less than was committed."""

import itertools
import random
import shutil

import msgspec
import pytest

from nodeagent.jobs.checkpoints import manifest, plan
from tests.support.copiers import NODES, Copiers

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_killed_before_each_change_of_a_restore_a_commit_and_a_pruning(tmp_path):
    Copiers(tmp_path / "start").attempt("ab", saves=1)
    shutil.rmtree(tmp_path / "start/a")
    for moment in itertools.count(1):
        copiers = Copiers(shutil.copytree(tmp_path / "start", tmp_path / "now"))
        copiers.committed = 1
        finished = copiers.attempt("cb", saves=1, kill_at=moment)
        assert copiers.attempt("cb", saves=0)
        shutil.rmtree(copiers.folder)
        if finished:
            break
    assert (moment > 50, copiers.committed) == (True, 2)


@pytest.mark.parametrize(("seed", "layout"), [(0, "all"), (1, "own"), (2, "all")])
def test_random_kills_and_lost_disks(tmp_path, seed, layout):
    chance, copiers, mended = random.Random(seed), Copiers(tmp_path, layout), False
    for _ in range(25):
        if mended and chance.random() < 0.7:
            shutil.rmtree(tmp_path / chance.choice(NODES))
            mended = False
        ranks = chance.sample(NODES, 3)
        mended |= copiers.attempt(ranks, chance.randrange(3), chance.randrange(1, 400))
    assert copiers.committed > 3


def test_copies_go_to_another_location_and_are_spread_evenly():
    nodes = tuple(f"n{rank}" for rank in range(40))
    team = plan.Team("run", 0, 0, nodes, tuple(f"rack{rank // 10}" for rank in range(40)))
    holders = {rank: [node] for rank, node in enumerate(nodes)}
    wanted = plan.place(holders, team, plan.keepers(team, (), 2), 2)
    assert sorted(rank for [rank] in wanted.values()) == list(range(40))
    assert all(int(node[1:]) // 10 != rank // 10 for node, [rank] in wanted.items())


@pytest.mark.parametrize("path", ["/etc/passwd", "one/../../x", "other/x", "one//x", "one/\0"])
def test_a_peers_list_cannot_name_a_file_outside_its_checkpoint(path):
    body = msgspec.json.encode({"files": [], "folders": [path]})
    text = b'{"format_version":1,"xxh128":"%s","manifest":%s}'
    valid = body.replace(msgspec.json.encode(path), b'"one/x"')
    for each, accepted in (valid, True), (body, False):
        data = text % (manifest.Hash(each).hexdigest().encode(), each)
        assert bool(manifest.decode(data, "one")) == accepted
