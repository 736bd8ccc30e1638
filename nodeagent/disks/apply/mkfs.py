"""Makes, checks and restricts ext4 and XFS."""

from nodeagent.command import ANY_STATUS
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.locks import DeviceLocks

# Both tools read an array's stripe from the kernel and align to it. Neither discards, which can
# take hours and would erase our stamp. The journal needs no zeroing, since its checksums are
# seeded with the new UUID. A local SSD never grows. Two backup superblocks, and bitmaps that lie
# together, make for few and large writes.
EXT4_OPTIONS = (
    *("-q", "-F", "-m0", "-G256", "-O", "metadata_csum,sparse_super2,^resize_inode"),
    *("-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"),
)
XFS_OPTIONS = ("-q", "-f", "-K")

# From 8 up it could not do its work, as when the filesystem is newer than it.
E2FSCK_VERDICTS = range(8)
E2FSCK_SOUND = range(4)


def make(node: str, uuid: str, locks: DeviceLocks) -> None:
    if locks.settings.fs_type == "ext4":
        locks.run(["mkfs.ext4", *EXT4_OPTIONS, "-U", uuid, node])
    else:
        locks.run(["mkfs.xfs", *XFS_OPTIONS, "-m", f"uuid={uuid}", node])


def check(node: str, fs_type: str, locks: DeviceLocks) -> None:
    """Fix what is safe to fix with nobody watching, and refuse a filesystem that needs more."""
    if fs_type == "ext4":
        result = locks.run(["e2fsck", "-p", node], accept=E2FSCK_VERDICTS)
        sound = result.returncode in E2FSCK_SOUND
    else:
        # The kernel replays XFS's log and verifies each block that it reads, in a time that does
        # not grow with the files. This mount is seen by nobody, and ends with its namespace.
        trial = ["unshare", "--mount", "mount", "--types", "xfs", node, "/mnt"]
        if locks.run(trial, accept=ANY_STATUS).returncode == 0:
            return
        # Without -n, xfs_repair throws away what it cannot understand.
        result = locks.run(["xfs_repair", "-n", node], accept=ANY_STATUS)
        sound = result.returncode == 0
    if not sound:
        finding = f"`{' '.join(result.args)}` exited with {result.returncode}"
        raise RefusalError(Code.DAMAGED, f"its {fs_type} filesystem is damaged: {finding}")


def restrict(fs_type: str, target: str, locks: DeviceLocks) -> None:
    """Add the safeguards to a mount that lacks them."""
    options = ",".join(["remount", *sorted(locks.settings.safeguards(fs_type))])
    locks.run(["mount", "--options", options, "--target", target])
