"""Real frameworks under `nodeagent run`, which lose a worker and then rank 0."""

from pathlib import Path

import pytest

from lab.fleet import TIMEOUT, Fleet
from lab.network import eventually

PROGRAMS = Path(__file__).with_name("programs")
STALL = 5
# Nothing listens there, in the node's own network namespace.
PROXY = {"https_proxy": "http://127.0.0.1:9"}

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(4 * TIMEOUT)]


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path, settings="[supervisor]\nsilence = 8\ngrace = 3\n") as made:
        yield made.add(*"abcd")


def results(fleet, names):
    assert set(fleet.exit_codes(names).values()) == {0}
    lines = (line for name in names for line in fleet.log(name).splitlines())
    return [line for line in lines if line.startswith("result")]


def survive_two_losses(fleet, framework, *command):
    line = framework, "--size=2", "--max-restarts=0", "--", *command, fleet.shared
    fleet.run(*line, env={"STALL": str(STALL)} | PROXY)
    for attempt, rank in enumerate([1, 0]):
        victim = fleet.stepped(attempt, 2)[rank].node
        eventually(lambda n=attempt: len(fleet.steps()) == 2 * STALL * (n + 1), TIMEOUT)
        fleet.signal(victim)
    assert [step.step for step in fleet.stepped(2, 2)] == [2 * STALL + 1] * 2
    assert [cause for _, cause in fleet.incidents()] == ["silent"] * 2
    return results(fleet, fleet.report().ranks)


def test_pytorch_under_torchrun_ends_with_the_weights_of_an_undisturbed_run(fleet):
    program, calm = PROGRAMS / "torch_training.py", fleet.folder / "undisturbed"
    disturbed = survive_two_losses(fleet, "torch", "torchrun", program)

    calm.mkdir()
    fleet.add(*"xy").run("torch", "--size=2", "--", "python", program, calm, on="xy")
    assert disturbed == results(fleet, "xy") == [disturbed[0]] * 2


@pytest.mark.parametrize(("framework", "program"), [("jax", "jax"), ("tensorflow", "tf")])
def test_the_others_resume_from_their_checkpoints_too_and_behind_a_proxy(fleet, framework, program):
    found = survive_two_losses(fleet, framework, "python", PROGRAMS / f"{program}_training.py")
    assert found == [f"result {11.0 * sum(range(3 * STALL + 1))}"] * 2
