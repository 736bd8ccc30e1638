"""Real frameworks under `nodeagent run`, which lose nodes and share no checkpoint folder."""

from pathlib import Path

import pytest

from lab.fleet import TIMEOUT, Fleet
from lab.network import eventually

PROGRAMS = Path(__file__).with_name("programs")
SAVE_EVERY, STEPS = 5, 15
# Nothing listens there, in the node's own network namespace.
PROXY = {"https_proxy": "http://127.0.0.1:9"}

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(4 * TIMEOUT)]


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path, settings="[supervisor]\ngather = 0.5\n") as made:
        yield made.add(*"abcdef")


def results(fleet, names):
    assert set(fleet.exit_codes(names).values()) == {0}
    lines = (line for name in names for line in fleet.log(name).splitlines())
    return [line for line in lines if line.startswith("result")]


def train(fleet, framework, program, lose=(), launcher="python", **env):
    """Lose these ranks' nodes for good, one after each save. Return what the ranks end with."""
    options = "--size=2", "--max-restarts=0", "--checkpoints", "--fresh"
    command = launcher, PROGRAMS / f"{program}_training.py", fleet.shared
    names = [name for name in fleet.nodes if name not in fleet.supervisors][: 2 + len(lose)]
    env |= PROXY | {"STALLS": str(len(lose))}
    fleet.run(framework, *options, "--", *command, on=names, env=env)
    for attempt, rank in enumerate(lose, 1):
        victim, saved = fleet.stepped(attempt - 1, 2)[rank].node, SAVE_EVERY * attempt
        eventually(lambda n=saved: (fleet.committed() or "").endswith(f"-{n}"), TIMEOUT)
        fleet.signal(victim)
        names.remove(victim)
        assert [step.step for step in fleet.stepped(attempt, 2)] == [saved + 1] * 2
    found = results(fleet, names)
    assert [cause for _, cause in fleet.incidents()] == ["silent"] * len(lose)
    return found


@pytest.mark.parametrize(
    ("framework", "program", "layout"), [("torch", "dcp", "all"), ("jax", "jax", "own")]
)
def test_shards_outlive_two_nodes_and_give_the_weights_of_an_undisturbed_run(
    fleet, framework, program, layout
):
    disturbed = train(fleet, framework, program, [1, 0], NODEAGENT_CHECKPOINTS_LAYOUT=layout)
    undisturbed = train(fleet, framework, program, NODEAGENT_CHECKPOINTS_LAYOUT=layout)
    assert disturbed == undisturbed == [disturbed[0]] * 2


@pytest.mark.parametrize(
    ("framework", "program", "launcher", "result"),
    [
        ("torch", "torch", "torchrun", 11.0 * sum(range(STEPS + 1))),
        ("tensorflow", "tf", "python", 11.0 * sum(range(STEPS + 1))),
        ("torch", "lightning", "python", STEPS),
        ("torch", "trainer", "python", STEPS),
    ],
)
def test_each_recipe_resumes_without_the_node_that_saved(
    fleet, framework, program, launcher, result
):
    assert train(fleet, framework, program, [0], launcher) == [f"result {result}"] * 2
