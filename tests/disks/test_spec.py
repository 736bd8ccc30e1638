"""The drop-in for the Kubernetes script."""

import re

from lab.sandbox import MIB
from tests.support.disks import codes, digest, mounts, outcomes, put

MAP = "/home/kubernetes/localssdmap.txt"
BLOCK_LINKS = "/dev/disk/by-uuid/google-local-ssds-{}-block"
UUID = "0b6c9d2e-1111-4222-8333-4444555566{:02}"


def published(sandbox):
    """Each name that the local static provisioner would find, and the device behind it."""
    links = sandbox.shell(
        "for link in /dev/disk/by-uuid/*/*; do echo $link $(realpath $link); done"
    )
    binds = {target: source for target, source in mounts(sandbox) if "by-uuid" in target}
    return dict(line.split() for line in links.splitlines()) | binds


def test_the_scripts_paths_are_made_and_survive_a_reboot(sandbox):
    scsi = sandbox.add_google_ssds(12, size=32 * MIB)
    nvme = [sandbox.add_disk(f"google-local-nvme-ssd-{n}", size=32 * MIB) for n in range(2)]
    env = {"NODE_LOCAL_SSDS_EXT": " 2, SCSI, fs; 1,nvme,Block ;2,scsi,block;1,scsi,block;"}
    sandbox.nodeagent("mount-ssds", env=env)

    plain = {target: source for target, source in mounts(sandbox) if "by-uuid" not in target}
    assert plain == {f"/mnt/disks/ssd{n}": scsi[n].device for n in range(3, 12)} | {
        "/mnt/disks/ssd-nvme2": nvme[1].device
    }
    names = {device: name for name, device in published(sandbox).items()}
    assert len(names) == 14
    for interface, raw, formatted in (("scsi", scsi[:3], scsi[3:]), ("nvme", nvme[:1], nvme[1:])):
        for disk in raw:
            pattern = BLOCK_LINKS.format(interface) + "/local-ssd-[-0-9a-f]{36}"
            assert re.fullmatch(pattern, names[disk.device])
        for disk in formatted:
            uuid = sandbox.shell(f"blkid -p -ovalue -sUUID {disk.device}").strip()
            folder = f"/mnt/disks/by-uuid/google-local-ssds-{interface}-fs"
            assert names[disk.device] == f"{folder}/local-ssd-{uuid}"

    before = published(sandbox)
    assert not sandbox.json("mount-ssds", env=env)["changed"]
    sandbox.reboot()
    sandbox.nodeagent("mount-ssds", env=env)
    assert published(sandbox) == before


def test_files_at_a_by_uuid_path_are_not_covered(sandbox):
    (disk,) = sandbox.add_google_ssds(1)
    sandbox.run("mkfs.ext4", "-q", "-U", UUID.format(0), disk.device)
    file = f"/mnt/disks/by-uuid/google-local-ssds-scsi-fs/local-ssd-{UUID.format(0)}/notes"
    sandbox.write(file, "mine")
    report = sandbox.json("mount-ssds", "--spec", "1,scsi,fs", status=65)
    assert (codes(report, 0), sandbox.shell(f"cat {file}")) == (["target_occupied"], "mine")


def test_nvme_disks_are_left_alone_until_the_spec_asks_for_one(sandbox):
    sandbox.add_google_ssds(1)
    nvme = sandbox.add_disk("google-local-nvme-ssd-0", size=32 * MIB)
    before = digest(nvme)
    assert outcomes(sandbox.json("mount-ssds", "--spec", "1,scsi,fs")) == {0: "formatted"}
    assert digest(nvme) == before


def test_names_change_when_a_disk_is_known_to_have_been_wiped(sandbox):
    disks = sandbox.add_google_ssds(4, size=32 * MIB)
    sandbox.configure('[disks]\nspec = "3,scsi,block;1,scsi,fs"')
    sandbox.nodeagent("mount-ssds")
    put(disks[1], b"rows")
    sandbox.nodeagent("mount-ssds")
    before = published(sandbox)

    sandbox.nodeagent("wipe-ssds", 0, 3, "--yes")
    put(disks[1], bytes(4))
    sandbox.reboot()
    sandbox.nodeagent("mount-ssds")
    after = published(sandbox)
    assert len(after) == 4
    assert [after[name] for name in after if name in before] == [disks[2].device]


def test_a_raw_disk_is_renamed_after_a_stop_that_no_run_saw_coming(sandbox):
    disks = sandbox.add_google_ssds(2, size=32 * MIB)
    sandbox.configure('[disks]\nspec = "1,scsi,block;1,scsi,fs"')
    sandbox.nodeagent("mount-ssds")
    before = published(sandbox)
    for disk in disks:
        sandbox.remove_disk(disk)
    sandbox.reboot()
    sandbox.add_google_ssds(2, size=32 * MIB)
    sandbox.nodeagent("mount-ssds")
    after = published(sandbox)
    assert len(after.keys() - before.keys()) == 2
    sandbox.reboot()
    sandbox.nodeagent("mount-ssds")
    assert published(sandbox) == after


def test_the_scripts_filesystems_and_raw_disks_are_adopted(sandbox):
    disks = sandbox.add_google_ssds(12, size=32 * MIB)
    nvme = sandbox.add_disk("google-local-nvme-ssd-0", size=32 * MIB)
    lines = [f"/dev/disk/by-id/google-local-ssd-{n} {UUID.format(n)}" for n in (0, 10, 1)]
    sandbox.write(MAP, "\r\n".join([*lines, "", f" /dev/nvme0n1  {UUID.format(99)} "]))
    for disk in (disks[0], disks[1], nvme):
        put(disk, b"rows")
    sandbox.shell(
        f"mkdir /run/old; echo kept >/run/old/file; mkfs.ext4 -qd /run/old {disks[2].device}"
    )
    sandbox.configure('[disks]\nspec = "2,scsi,block;1,nvme,block"')

    # The script sorts as text, so it may have handed out a disk that we would format.
    assert codes(sandbox.json("mount-ssds", status=65), 10) == ["reserved_raw"]
    links = {name: device for name, device in published(sandbox).items() if "-block/" in name}
    assert links == {
        f"{BLOCK_LINKS.format('scsi')}/local-ssd-{UUID.format(n)}": disks[n].device
        for n in (0, 1, 10)
    } | {f"{BLOCK_LINKS.format('nvme')}/local-ssd-{UUID.format(99)}": nvme.device}
    assert sandbox.shell("cat /mnt/disks/ssd2/file") == "kept\n"

    sandbox.shell("nodeagent wipe-ssds 0 10 --yes; nodeagent mount-ssds")
    assert not any(name.endswith(UUID.format(0)) for name in published(sandbox))


def test_a_garbled_map_stops_everything(sandbox):
    sandbox.add_google_ssds(1)
    sandbox.write(MAP, "/dev/disk/by-id/google-local-ssd-0 ../../etc\n")
    assert f"line 1 of {MAP}" in sandbox.nodeagent("mount-ssds", status=1).stderr
    assert mounts(sandbox) == []


def test_ephemeral_mode_puts_the_runtime_and_the_kubelet_on_the_nvme_disk(sandbox):
    sandbox.add_google_ssds(1)
    nvme = sandbox.add_disk("google-local-nvme-ssd-0")
    sandbox.write("/var/lib/kubelet/config", "carried")
    env = {"NODE_LOCAL_SSDS_EPHEMERAL": "true", "NODE_LOCAL_SSDS_EXT": "1,nvme,fs"}
    sandbox.nodeagent("mount-ssds", env=env)
    top = "/mnt/stateful_partition/kube-ephemeral-ssd"
    targets = [top, "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]
    assert mounts(sandbox) == [(target, nvme.device) for target in targets]
    assert sandbox.shell(f"ls -A {top}; cat /var/lib/kubelet/*") == "carried"
    assert not sandbox.json("mount-ssds", env=env)["changed"]
    sandbox.nodeagent("unmount-ssds")
    assert mounts(sandbox) == []
