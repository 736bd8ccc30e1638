"""`run --checkpoints` on sandboxes that share no checkpoint folder."""

import pytest

from lab.fleet import SCRATCH, STORE, Fleet
from lab.members import CPU
from lab.network import eventually

# `save NAME` writes this rank's shard, waits for the others', and has rank 0 mark it.
PRELUDE = """
cd $NODEAGENT_RUN_CHECKPOINT_DIR
barrier() {
    touch $0/$1.$RANK
    until [ $(ls $0/$1.* | wc -l) = $WORLD_SIZE ]; do sleep 0.02; done
}
mark() { barrier $TURN-$1; [ $RANK != 0 ] || touch $1.done; }
save() { mkdir -p $1; echo $1 of $RANK >$1/shard-$RANK; mark $1; }
show() { echo resumed: $(cat ${NODEAGENT_RUN_RESUME_FROM:-/none}/* 2>/dev/null); }
"""


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path, settings="[supervisor]\ngather = 0.5\n[checkpoints]\nwait = 1\n") as made:
        yield made


def start(fleet, script, *options, on, size=None, **settings):
    env = {f"NODEAGENT_CHECKPOINTS_{key.upper()}": str(it) for key, it in settings.items()}
    env["TURN"] = str(len(list(fleet.shared.iterdir())))
    for name in on:
        (fleet.folder / f"{name}.log").unlink(missing_ok=True)
    line = "torch", f"--size={size or len(on)}", "--checkpoints", "--max-restarts=0", *options
    fleet.run(*line, "--", "sh", "-c", PRELUDE + script, fleet.shared, on=on, env=env)


def run(fleet, script, *options, on, status=0, **settings):
    """Return what all the nodes have said."""
    start(fleet, script, *options, on=on, **settings)
    assert set(fleet.exit_codes(on).values()) == {status}
    return "".join(map(fleet.log, on))


def copies(fleet, pattern):
    stores = (node.path(STORE) / "store" for node in fleet.nodes.values())
    return [path for store in stores for path in store.glob(f"*/rank-*/files/{pattern}")]


def test_a_later_run_mends_rot_then_falls_back_and_never_starts_from_nothing_in_silence(fleet):
    fleet.add(*"abc")
    run(fleet, "save one", on="ab")
    assert run(fleet, "show; save two", on="ab").count("resumed: one of 0 one of 1") == 2

    copies(fleet, "two/shard-0")[0].write_text("two of X\n")
    fleet.nodes["b"].shell(f"rm -r {STORE}/work")
    fleet.nodes["a"].shell(f"rm -r {STORE}/work")
    said = run(fleet, "show", on="ab")
    assert said.count("resumed: two of 0 two of 1") == 2
    assert "is damaged: two/shard-0" in said
    assert {path.read_text() for path in copies(fleet, "two/shard-0")} == {"two of 0\n"}

    for path in copies(fleet, "two/shard-1"):
        path.unlink()
    fleet.nodes["a"].shell(f"rm -r {STORE}/work")
    said = run(fleet, "show", on="ac")
    assert said.count("resumed: one of 0 one of 1") == 2
    events = [each["message"] for each in fleet.nodes["a"].json("events")["events"]]
    assert any("so the run goes back to one" in each for each in events)

    for node in fleet.nodes.values():
        node.shell(f"rm -r {STORE}")
    said = run(fleet, "show", on="ac", status=1)
    assert "finds no checkpoint whole" in said
    assert "resumed:" not in said
    assert "resumed:\n" in run(fleet, "show", "--fresh", on="ac")


def test_old_ones_are_pruned_everywhere_and_cp_alone_recovers_the_newest(fleet):
    run(fleet.add(*"ab"), "for n in 1 2 3 4; do save s$n; sleep 1; rm -r s$n; done", on="ab")
    assert sorted(path.name for path in copies(fleet, "*")) == ["s3"] * 4 + ["s4"] * 4
    listed = fleet.nodes["a"].json("checkpoints")["checkpoints"]
    assert [(it["name"], it["state"], it["holders"]) for it in listed] == [
        (name, "committed", ["a", "b"]) for name in ("s3", "s4")
    ]
    recover = f"cp -r {STORE}/store/$(ls {STORE}/store | tail -1)/rank-*/files/* /mnt"
    assert fleet.nodes["b"].shell(f"{recover}; cat /mnt/s4/*") == "s4 of 0\ns4 of 1\n"


def test_a_backup_outlives_all_nodes(fleet):
    backup = fleet.folder / "backup"
    backup.mkdir()
    run(fleet.add(*"abcd"), "save one", on="ab", backup_dir=backup)
    assert run(fleet, "show", on="cd", backup_dir=backup).count("resumed: one of 0 one of 1") == 2


def test_different_bytes_under_one_name_are_never_chosen_between(fleet):
    said = run(fleet.add(*"ab"), "mkdir one; echo $RANK >one/state; mark one", on="ab")
    assert "ranks 0 and 1 wrote different bytes as one/state" in said
    assert 'Set checkpoints.layout = "own"' in run(fleet, "show", on="ab", status=1)
    said = run(fleet, "echo $RANK $(show)", on="ab", layout="own")
    assert {"0 resumed: 0", "1 resumed: 1"} <= {*said.splitlines()}
    assert "Run with --size 2" in run(fleet, "show", on="a", layout="own", status=1)


def test_bad_saves_get_one_message_each_and_cost_neither_the_job_nor_a_checkpoint(fleet):
    fleet.add("a").nodes["a"].shell(f"mount -t tmpfs -o size=8m x {SCRATCH}")
    script = """
        save good; sleep 1; save good; sleep 1
        touch nothing.done; sleep 1
        mkdir late; touch -d '1 second ago' late.done.new; echo >late/x; mv late.done.new late.done
        sleep 1; mkdir out; ln -s /etc out/link; mark out; sleep 1
        save $(printf %0201d 0); sleep 1
        mkdir big; head -c 5M /dev/zero >big/x; mark big
    """
    said = run(fleet, script, on="a")
    for message in (
        "checkpoints.copies is 2, but the run has only 1 node",
        "good was saved again",
        "nothing.done was made, but no node has any file of it",
        "late changed after its marker",
        "out/link is a link to a folder elsewhere",
        "longer than the limit of 200 bytes",
        "the disk is too full",
    ):
        assert said.count(message) == 1, said
    assert "resumed: good of 0" in run(fleet, "show; ls", on="a")
    assert [it.name for it in fleet.nodes["a"].path(STORE).glob("work/*/")] == ["good"]

    fleet.add("diskless", advertisement=CPU)
    assert "needs a local SSD" in run(fleet, "true", on=["diskless"], status=1)


def test_a_drain_lets_the_last_save_commit(fleet):
    script = """
        show; [ -z $NODEAGENT_RUN_RESUME_FROM ] || exit 0
        trap 'save last; exit' TERM; echo up; while :; do sleep 0.1; done
    """
    start(fleet.add(*"abc"), script, on="abc", size=2)
    eventually(lambda: "".join(map(fleet.log, "abc")).count("up\n") == 2)
    fleet.nodes["a"].nodeagent("drain", fleet.report().ranks[0])
    assert set(fleet.exit_codes().values()) == {0}
    assert "".join(map(fleet.log, "abc")).count("resumed: last of 0 last of 1") == 2
    assert fleet.report().work_lost == [0]


def test_saves_are_kept_and_private_again_after_the_job_has_emptied_its_ssd(fleet):
    script = f"""
        cd /; rm -r {SCRATCH}/checkpoints-*; barrier emptied
        until cd $NODEAGENT_RUN_CHECKPOINT_DIR; do sleep 0.2; done; sleep 1
        save one; stat -c 'mode %a' {SCRATCH}/checkpoints-*
    """
    said = run(fleet.add(*"ab"), script, on="ab")
    assert (said.count("was removed, with this node's"), said.count("mode 700")) == (2, 2)
    assert "committed checkpoint one" in said
