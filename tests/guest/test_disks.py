"""Real boots, with the units as shipped: udev's own links, SCSI, NVMe and dm-crypt."""

import pytest

from lab.sandbox import MIB
from tests.support.boots import (
    ARRAY,
    boot,
    cut_power_in,
    digest,
    reboot_with_disks_reordered,
    stop_and_start,
)
from tests.support.disks import codes, outcomes

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1500)]


def test_single_disks_through_a_power_cut_a_reordering_and_a_stop(node):
    node.add_google_ssds(3)
    for number in (2, 1):
        node.add_disk(f"AWS1000{number}", "nvme")
    node.configure("[disks]\nblock = 1\nexpect = 5")
    cut_power_in(node, "mkfs.ext4", "dd if=/dev/zero of=${!#} bs=4k count=1 conv=fsync")
    boot(node)
    before = node.json("scan")["disks"]
    assert [disk["platform"] for disk in before] == ["google"] * 3 + ["aws"] * 2
    files = ["/dev/disk/nodeagent/ssd0", *(f"/mnt/disks/ssd{n}/file" for n in range(1, 5))]
    node.shell(";".join(f"printf {n} >{file}" for n, file in enumerate(files)))

    reboot_with_disks_reordered(node)
    after = node.json("scan")["disks"]
    assert [disk["path"] for disk in after] == [disk["path"] for disk in before]
    assert [disk["device"] for disk in after] != [disk["device"] for disk in before]
    assert node.shell(f"head -qc1 {' '.join(files)}") == "01234"

    stop_and_start(node)
    node.shell("for n in 1 2 3 4; do mountpoint /mnt/disks/ssd$n; done; ! ls /mnt/disks/*/file")
    assert set(outcomes(node.json("mount-ssds")).values()) == {"unchanged"}
    # udev saw the new filesystems, although the disks were locked while they were made.
    node.wait_until("test -L /dev/disk/by-uuid/$(blkid -p -ovalue -sUUID /dev/nvme0n1)")


def link_namespaces(node, numbers):
    """Google's rule, as it turns out when the kernel finds the namespaces in this order."""
    rule = 'KERNEL=="nvme*", ATTR{{nsid}}=="{}", SYMLINK+="disk/by-id/google-local-nvme-ssd-{}"\n'
    rules = (rule.format(namespace, number) for namespace, number in enumerate(numbers, start=1))
    node.write("/etc/udev/rules.d/65-google.rules", "".join(rules))


def test_namespaces_of_one_controller_keep_roles_and_files_when_their_links_change_places(node):
    for namespace in (1, 2, 3):
        node.add_disk("nvme_card", "nvme", size=256 * MIB, namespace=namespace)
    link_namespaces(node, (0, 1, 2))
    node.configure("[disks]\nblock = 1")
    # As on Azure under RHEL: fstab has a mount on /mnt that fails, and cloud-init's comes late.
    node.write(
        "/etc/systemd/system/cloud-init.service",
        "[Service]\nType=oneshot\nExecStart=sh -c 'sleep 10; mount -t tmpfs temporary /mnt'\n",
    )
    wanted = "/etc/systemd/system/multi-user.target.wants/cloud-init.service"
    node.before_first_boot(wanted).symlink_to("../cloud-init.service")
    node.write("/etc/fstab", "none /mnt no-such-type nofail\n")
    boot(node)
    raw = "dd bs=1 seek=4198400 status=none conv=fsync of=/dev/disk/nodeagent/ssd0"
    node.shell(f"printf 0 | {raw}; for n in 1 2; do printf $n >/mnt/disks/ssd$n/file; done")

    link_namespaces(node, (1, 2, 0))
    node.shut_down()
    boot(node)
    name = "$(basename $(realpath /dev/disk/by-id/google-local-nvme-ssd-0))"
    assert node.shell(f"cat /sys/block/{name}/nsid") == "3\n"
    read_raw = "dd bs=1 skip=4198400 count=1 status=none if=/dev/disk/nodeagent/ssd0"
    assert node.shell(f"{read_raw}; cat /mnt/disks/ssd[12]/file") == "012"
    assert set(outcomes(node.json("mount-ssds")).values()) == {"unchanged"}


def test_bare_metal_with_both_kinds_of_encryption_and_an_erase(node):
    """One rule by model fits the system's disk, two namespaces of one drive, and two drives."""
    node.root_device = "nvme,serial=SYSTEM"
    first, second = (node.add_disk("nvme_card", "nvme", 256 * MIB, namespace=n) for n in (1, 2))
    drives = [node.add_disk(f"DRIVE{number}", "nvme", 256 * MIB) for number in (1, 2)]
    rule = '[disks]\nmatch = [{ model = "qemu nvme*" }]\n'
    # The boot unit stripes the drives. The namespaces have settings and state of their own.
    node.configure(
        f'{rule}exclude = [{{ serial = "nvme_card*" }}]\nraid0 = true\nexpect = 2\n'
        'encrypt = "ephemeral"\nbind = ["/var/lib/app"]'
    )
    node.write(
        "/etc/kept.toml",
        f'{rule}exclude = [{{ serial = "DRIVE*" }}]\nencrypt = "key-file"\nkey_file = "/etc/key"\n'
        'mount_root = "/mnt/kept"\nbind = ["/srv/app"]\n[node]\nstate_dir = "/var/lib/kept"',
    )
    kept = "--config", "/etc/kept.toml"
    files = f"{ARRAY}/file /var/lib/app/file /mnt/kept/ssd0/file /mnt/kept/ssd1/file /srv/app/file"
    boot(node)
    node.shell("umask 077; head -c 64 /dev/urandom >/etc/key")
    assert outcomes(node.json("mount-ssds", *kept)) == {0: "formatted", 1: "formatted"}
    node.shell(f"echo plaintext | tee {files}; nodeagent unmount-ssds; nodeagent mount-ssds")
    assert node.shell(f"cat {files}") == "plaintext\n" * 5
    assert not node.json("mount-ssds")["changed"]
    assert "pbkdf2" not in node.shell("cryptsetup luksDump /dev/md/nodeagent").split("Tokens")[0]

    node.shut_down()
    assert not any(b"plaintext" in disk.image.read_bytes() for disk in (first, second, *drives))
    before = digest(first), digest(second)
    boot(node)
    assert node.shell(f"mountpoint -q /var/lib/app; ls -A {ARRAY} /var/lib/app | wc -w") == "2\n"
    node.shell("mv /etc/key /etc/right; umask 077; head -c 64 /dev/urandom >/etc/key")
    assert codes(node.json("mount-ssds", *kept, status=65), 0) == ["wrong_key"]
    off = {"NODEAGENT_DISKS_ENCRYPT": "off"}
    assert codes(node.json("mount-ssds", *kept, env=off, status=65), 0) == ["encryption_differs"]
    assert (digest(first), digest(second)) == before
    node.shell("mv /etc/right /etc/key; nodeagent mount-ssds --config /etc/kept.toml")
    assert node.shell("cat /mnt/kept/ssd?/file /srv/app/file") == "plaintext\n" * 3

    (receipt,) = node.json("wipe-ssds", 1, "--yes", *kept)["receipts"]
    assert (receipt["method"], receipt["serial"]) == ("nvme-user-data-erase", "nvme_card_2")
    assert not any(second.image.read_bytes())
    assert node.shell("sync; echo 3 >/proc/sys/vm/drop_caches; cat /srv/app/file") == "plaintext\n"
    receipts = node.json("wipe-ssds", "--all", "--yes")["receipts"]
    assert [receipt["serial"] for receipt in receipts] == ["DRIVE1", "DRIVE2"]
