"""No findings lead to a write on a disk that is not blank or our own unfinished work."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from nodeagent.disks.facts import (
    Assembly,
    BlockDevice,
    Contents,
    DiskRecord,
    Fill,
    Findings,
    MountPointState,
    Signature,
    Ssd,
    Stamp,
    Step,
    Survey,
    Volume,
)
from nodeagent.disks.plan.array import plan_array
from nodeagent.disks.plan.disk import plan_filesystem, plan_raw
from nodeagent.disks.plan.other_services import name_other_service
from nodeagent.disks.plan.reconcile import reconcile
from nodeagent.model.condition import Condition

ZEROS = Contents(Fill.ZEROS, Fill.ZEROS)
BLANK = Findings(contents=ZEROS)
FREE = MountPointState()


def ssd(index):
    block = BlockDevice(f"/dev/sd{index}", index, "", 2**30)
    return Ssd(block, "match", "scsi", block.node, f"match:{index}", index=index)


def array(disks, width, running=None, point=FREE):
    by_ssd = {ssd(index): disk for index, disk in enumerate(disks)}
    device = BlockDevice("/dev/md127", 127, "", int(bool(running)))
    assembly = None if running is None else Assembly(device, frozenset())
    volume = Volume(tuple(by_ssd), "filesystem", "/array", "raid0")
    return Survey(volume, point, by_ssd, assembly, width)


def rarely(value, otherwise):
    return st.sampled_from([otherwise] * 5 + [value])


uuids = st.sampled_from(["a", "a", "b", None])
members = st.builds(
    Signature, st.just("linux_raid_member"), st.sampled_from("aab"), rarely("x:y", "any:nodeagent")
)
others = st.builds(Signature, st.sampled_from(["ext4", "xfs", "ext3", "gpt"]), uuids)
signatures = members | others
# Mostly one trouble or none, or hardly any disk would get as far as a write.
troubles = st.sampled_from(
    [{}] * 10
    + [{"partitions": ("sda1",)}, {"read_only": True}, {"error": "I/O error"}]
    + [{"uses": ("mounted at /data",)}, {"uses": ("held by md127",)}]
    + [{"conflict": Condition("misplaced", "it is another")}]
)
stamps = st.builds(Stamp, st.sampled_from("ab"), st.sampled_from(["stamped", "started", "unclear"]))
contents = st.builds(
    lambda ends, even, stamp: Contents(ends, ends if even else Fill.DATA, stamp),
    st.sampled_from(Fill),
    rarely(False, True),
    st.none() | stamps,
)
records = st.builds(
    DiskRecord,
    raw_uuid=rarely("r", None),
    wiped=rarely(True, False),
    used=rarely(True, False),
    erasing=rarely(True, False),
    had_filesystem=st.booleans(),
    format_intent=uuids,
    array_intent=uuids,
)
fills = st.sampled_from([{Fill.ZEROS}, {Fill.ZEROS, Fill.NOISE}, set(Fill)]).map(frozenset)
disks = st.builds(
    lambda facts, unused, trouble: Findings(*facts, never_mounted=unused, **trouble),
    st.tuples(
        st.just(())
        | st.tuples(signatures)
        | st.tuples(signatures)
        | st.tuples(signatures, signatures),
        contents,
        records,
        fills,
    ),
    st.booleans(),
    troubles,
)
points = st.builds(MountPointState, obstacle=rarely("it holds files", None))
arrays = st.builds(
    array,
    st.lists(disks, min_size=2, max_size=3),
    st.integers(2, 3),
    st.none() | st.booleans(),
    points,
)


def is_free(disk, but=()):
    taken = (
        set(disk.uses) - set(but) or disk.record.raw_uuid or disk.conflict or disk.record.erasing
    )
    return not (taken or disk.partitions or disk.read_only or disk.error)


def holds_nobodys_data(disk):
    record, found = disk.record, disk.contents
    ours = found.stamp == Stamp(record.format_intent, "started")
    clean = not (record.used or record.erasing)
    return clean and not disk.signatures and (found.whole in disk.blank_fills or ours)


def holds_only(disk, kinds, uuid):
    return [(it.type in kinds, it.uuid) for it in disk.signatures] == [(True, uuid)]


def test_a_filesystem_plan_writes_only_where_it_may():
    seen = set()

    @settings(max_examples=800)
    @given(disks, points)
    def holds(disk, point):
        plan = plan_filesystem(disk, point)
        check_filesystem_plan(plan, disk, point)
        seen.update(plan.steps)

    holds()
    assert {Step.FORMAT, Step.CHECK} <= seen


def check_filesystem_plan(plan, disk, point):
    assert bool(plan.steps) != bool(plan.refusals)
    if plan.steps:
        assert is_free(disk)
        assert not point.obstacle
    if Step.FORMAT in plan.steps:
        assert holds_nobodys_data(disk)
    elif Step.FINISH_FORMAT in plan.steps:
        assert disk.record.format_intent
        assert disk.never_mounted
        assert holds_only(disk, ("ext4", "xfs"), disk.record.format_intent)
    elif plan.steps:
        assert holds_only(disk, ("ext4", "xfs"), disk.signatures[0].uuid)


@pytest.mark.parametrize(
    ("stage", "intent", "formatted"),
    [("stamped", None, True), ("started", "a", True), ("started", None, False)],
)
def test_a_stamp_that_mkfs_got_past_is_blank_only_under_its_intent(stage, intent, formatted):
    disk = Findings((), replace(ZEROS, stamp=Stamp("a", stage)), DiskRecord(format_intent=intent))
    assert (Step.FORMAT in plan_filesystem(disk, FREE).steps) == formatted


@given(disks)
def test_a_free_blank_disk_is_always_formatted(disk):
    record = disk.record
    blank = Findings((), ZEROS, record, disk.blank_fills)
    assert (Step.FORMAT in plan_filesystem(blank, FREE).steps) == (
        not (record.raw_uuid or record.used or record.erasing)
    )


@settings(max_examples=300)
@given(disks, st.booleans())
def test_only_a_blank_disk_becomes_raw_and_a_raw_one_is_linked_unless_in_doubt(disk, linked):
    plan = plan_raw(disk, MountPointState(in_place=linked))
    if disk.conflict:
        assert plan.steps == (Step.UNLINK,) * linked
    elif disk.record.raw_uuid:
        assert linked or (Step.LINK in plan.steps) != disk.record.erasing
    elif plan.steps:
        assert is_free(disk)
        assert holds_nobodys_data(disk)


def test_an_array_is_created_only_over_blank_disks_and_our_own_unfinished_members():
    seen = set()

    @settings(max_examples=600)
    @given(arrays)
    def holds(survey):
        plan = plan_array(survey)
        check_array_plan(plan, survey)
        seen.update(plan.steps)

    holds()
    assert {Step.CREATE_ARRAY, Step.STOP_ARRAY} <= seen


def check_array_plan(plan, survey):
    assert all((ssd in plan.members) != bool(plan.reasons(ssd)) for ssd in survey.disks)
    assert not (plan.members and survey.point.obstacle)
    assert plan.members or not plan.steps
    for disk in map(survey.disks.get, plan.members):
        assert is_free(disk, but=["held by md127"] if disk.signatures else [])
        if Step.CLEAR_ARRAY in plan.steps:
            unfinished = holds_only(disk, ["linux_raid_member"], disk.record.array_intent)
            assert unfinished or holds_nobodys_data(disk)
        else:
            assert Step.CREATE_ARRAY not in plan.steps
            assert holds_only(disk, ["linux_raid_member"], survey.disks[plan.members[0]].array_uuid)
            assert disk.signatures[0].label == "any:nodeagent"
            assert len(plan.members) == survey.width


def member(intent=None, uuid="a"):
    signature = Signature("linux_raid_member", uuid, "any:nodeagent")
    return Findings((signature,), record=DiskRecord(array_intent=intent))


def test_survivors_are_not_built_over_even_when_a_blank_disk_makes_up_the_number():
    plan = plan_array(array([member(), member(), BLANK], 3))
    assert not plan.steps
    assert {plan.reasons(ssd(n))[0].code for n in range(3)} == {"array_incomplete"}


def test_an_array_that_mdadm_left_half_written_is_stopped_and_created_again():
    not_reached = Findings(contents=ZEROS, record=DiskRecord(array_intent="a"))
    plan = plan_array(array([member("a"), not_reached], 2, running=False))
    assert plan.steps == (Step.STOP_ARRAY, Step.CREATE_ARRAY, Step.CLEAR_ARRAY)


@pytest.mark.parametrize("newcomers", [[], [BLANK]])
def test_an_unfinished_array_is_not_created_again_while_one_of_its_disks_is_away(newcomers):
    plan = plan_array(array([member("a"), member("a"), *newcomers], 3, running=False))
    assert not plan.steps
    assert plan.refusals[0].code == "array_incomplete"


def test_a_late_disk_does_not_keep_a_whole_array_from_starting():
    plan = plan_array(array([member(), member(), BLANK], 2))
    assert (plan.steps, plan.members) == ((Step.ASSEMBLE_ARRAY,), (ssd(0), ssd(1)))
    assert plan.reasons(ssd(2))[0].code == "not_in_array"


@pytest.mark.parametrize("intents", [(None, None), ("a", "b")])
def test_members_of_two_arrays_are_not_joined(intents):
    plan = plan_array(array([member(intents[0]), member(intents[1], uuid="b")], 2))
    assert not plan.steps
    assert plan.refusals[0].message == (
        "the disks belong to 2 different arrays (a: ssd0 at /dev/sd0; b: ssd1 at /dev/sd1)"
    )


def test_our_own_member_is_not_called_foreign_once_raid_is_turned_off():
    (reason,) = plan_filesystem(member(), FREE).refusals
    assert reason.code == "has_filesystem"


RAW = DiskRecord(raw_uuid="r")


def had(uuid):
    return DiskRecord(had_filesystem=True, content_uuid=uuid)


def holding(uuid, record, stamped=False):
    stamp = Stamp(uuid, "finished") if stamped else None
    found = (Signature("ext4", uuid),) if uuid else ()
    return Findings(found, replace(ZEROS, stamp=stamp), record)


def in_array(record):
    return Findings((Signature("linux_raid_member", "a", "any:nodeagent"),), record=record)


@pytest.mark.parametrize(
    ("found", "absent", "in_conflict"),
    [
        ([in_array(RAW), holding(None, had("a")), in_array(had("a"))], None, [0, 1]),
        ([in_array(RAW), in_array(had("a"))], had("a"), [0]),
        ([holding("adopted", RAW), holding(None, had(None)), BLANK], None, [0, 1]),
        ([holding("a", RAW, stamped=True), holding("theirs", had(None))], None, [0, 1]),
        ([holding("a", replace(RAW, content_uuid="a"))], None, [0]),
        ([holding("theirs", RAW), holding("adopted", had(None))], None, []),
        ([holding("theirs", RAW), holding(None, had(None), stamped=True)], None, []),
        ([holding("theirs", RAW), holding(None, replace(RAW, had_filesystem=True))], None, []),
        ([holding("a", RAW), holding(None, had("a")), BLANK], None, [0, 1]),
        ([holding("b", had("a")), holding("a", had("b"))], None, [0, 1]),
        ([holding("a", RAW, stamped=True), holding(None, had(None)), BLANK], None, [0, 1]),
        ([holding("a", RAW)], had("a"), [0]),
        ([holding("theirs", had("a"))], RAW, [0]),
        ([holding("a", RAW, stamped=True), holding("a", had("a"))], None, []),
        ([holding("theirs", RAW), holding(None, had("a"))], None, []),
        ([holding("remade", had("a"))], None, []),
        ([holding("a", DiskRecord())], had("a"), []),
    ],
)
def test_disks_are_in_conflict_only_where_one_holds_what_another_should(found, absent, in_conflict):
    surveys = [
        Survey(Volume((ssd(n),), "filesystem", ""), disks={ssd(n): disk})
        for n, disk in enumerate(found)
    ]
    records = {"gone": replace(absent, index=9)} if absent else {}
    reconciled = enumerate(reconcile(surveys, records).surveys)
    assert [n for n, survey in reconciled if survey.disks[ssd(n)].conflict] == in_conflict


@pytest.mark.parametrize(
    ("message", "units", "named"),
    [
        ("it is mounted at /opt/dlami/nvme", [], "dlami-nvme.service"),
        ("it holds a signature of LVM2_member", ["dlami-nvme.service"], "dlami-nvme.service"),
        ("it is a member of someone else's RAID array, ip-1:kubernetes", [], "setup-local-disks"),
        ("it is mounted at /mnt", ["azure-ephemeral-disk-setup.service"], "azure-ephemeral"),
    ],
)
def test_a_service_that_sets_the_disks_up_itself_is_named(message, units, named):
    reasons = name_other_service((Condition("in_use", message),), units)
    assert named in reasons[0].message
    assert all("disks.enabled = false" in it.remedy and "wipe" not in it.remedy for it in reasons)
