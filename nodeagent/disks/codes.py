"""Why a disk or directory was left alone or failed. Programs may rely on the codes."""

from nodeagent.model.condition import Condition, ConditionCode


class Code(ConditionCode):
    ARRAY_BLOCKED = "array_blocked"
    """Another disk of the array was refused."""
    ARRAY_INCOMPLETE = "array_incomplete"
    """A member of the array is missing or was replaced, or the disks are of several arrays."""
    COMMAND_FAILED = "command_failed"
    """A program failed. The message quotes it."""
    DAMAGED = "damaged"
    """The check of a filesystem found damage that it cannot safely fix."""
    DIRECTORY_CHANGED = "directory_changed"
    """A bound directory and its copy on the SSD have both changed."""
    DIRECTORY_DROPPED = "directory_dropped"
    """A directory is no longer in disks.bind, and its newest contents are on an SSD."""
    ENCRYPTION_DIFFERS = "encryption_differs"
    """The disk holds data that was stored under another value of disks.encrypt."""
    ERASE_UNFINISHED = "erase_unfinished"
    """An erase of the disk was interrupted."""
    FOREIGN_ARRAY = "foreign_array"
    """The disk is a member of an array that nodeagent did not make."""
    FOREIGN_FILESYSTEM = "foreign_filesystem"
    """The disk holds ext4 or XFS that nodeagent did not make, and that nobody has adopted."""
    FOREIGN_SIGNATURE = "foreign_signature"
    """The disk holds btrfs, LUKS, swap, LVM or the like, or two signatures at once."""
    HAS_FILESYSTEM = "has_filesystem"
    """The disk was set up under other settings, such as singly before disks.raid0."""
    IN_USE = "in_use"
    """The disk is mounted elsewhere, held, swap or open. The message names its user."""
    MISPLACED = "misplaced"
    """The disk holds what another should, or the other way round."""
    NO_STORAGE = "no_storage"
    """The disk with a bound directory's live copy is not mounted."""
    NOT_ERASED = "not_erased"
    """The disk still held data after an erase."""
    NOT_IN_ARRAY = "not_in_array"
    """The disk came after the array was made."""
    OTHER_SERVICE = "other_service"
    """A service of the machine's image sets the disk up."""
    PARTITIONED = "partitioned"
    """The disk has partitions or a partition table, even if only its backup."""
    READ_ONLY = "read_only"
    """The disk or its filesystem is read-only."""
    RESERVED_RAW = "reserved_raw"
    """The disk was handed out raw, and now has another role."""
    TARGET_OCCUPIED = "target_occupied"
    """The path holds files, another mount, or a link to something else."""
    TIMED_OUT = "timed_out"
    """A program or a lock passed its deadline."""
    TOO_FEW_DISKS = "too_few_disks"
    """There are fewer local SSDs than disks.expect or disks.spec counts."""
    UNREADABLE = "unreadable"
    """A read or a probe of the disk failed or hung."""
    UNSIGNED_DATA = "unsigned_data"
    """The disk holds data of no known kind, or noise that may be ciphertext."""
    USED_BEFORE = "used_before"
    """The disk looks blank, but its history says that it may hold data."""
    WRONG_KEY = "wrong_key"
    """disks.key_file does not open the encrypted volume."""


class StorageCode(ConditionCode):
    """Why a node's storage is not as its settings want it. The node is then not ready."""

    DISK_MISSING = "disk_missing"
    """A local SSD that this machine had is gone. `forget-ssds` accepts the loss."""
    DISK_READ_ONLY = "disk_read_only"
    """A local SSD's filesystem has stopped taking writes."""
    DISK_REFUSED = "disk_refused"
    """`mount-ssds` left a local SSD alone."""
    DISK_UNMOUNTED = "disk_unmounted"
    """A local SSD is not at its path."""
    DIRECTORY_REFUSED = "directory_refused"
    """`mount-ssds` left a directory of disks.bind alone."""
    DIRECTORY_UNBOUND = "directory_unbound"
    """A directory of disks.bind is not on the SSDs."""
    FAILED = "disks_failed"
    """The last `mount-ssds` failed as a whole."""
    NOT_SET_UP = "disks_not_set_up"
    """`mount-ssds` has not finished in this boot, though a [disks] setting asks for it."""
    UNKNOWN = "disks_unknown"
    """The record of this boot's `mount-ssds` is damaged, or missing while its disks are mounted."""


# Work that went wrong, as opposed to work that was refused.
FAILURES = {Code.COMMAND_FAILED, Code.NOT_ERASED, Code.TIMED_OUT, Code.TOO_FEW_DISKS}

# Each of these must be safe to follow word for word.
_WIPE = "If nobody needs the data on {device}, `nodeagent wipe-ssds {index}` makes it blank."
_WIPE_ARRAY = "If nobody needs the array's data, wipe every member to start afresh."
_SETTLE = "`nodeagent mount-ssds` names the command that settles it."
REMEDIES = {
    Code.ARRAY_BLOCKED: "Fix the other disks of the array first.",
    Code.ARRAY_INCOMPLETE: f"Bring the missing member back. {_WIPE_ARRAY}",
    Code.COMMAND_FAILED: "Look at the kernel log, then run it again.",
    Code.DAMAGED: f"Copy the disk elsewhere, then repair it with e2fsck or xfs_repair. {_WIPE}",
    Code.DIRECTORY_CHANGED: _SETTLE,
    Code.DIRECTORY_DROPPED: _SETTLE,
    Code.ENCRYPTION_DIFFERS: f"Set disks.encrypt as it was. {_WIPE}",
    Code.ERASE_UNFINISHED: "`nodeagent wipe-ssds {index}` erases it again.",
    Code.FOREIGN_ARRAY: f"Mount that array yourself, or stop it. {_WIPE}",
    Code.FOREIGN_FILESYSTEM: f"`nodeagent mount-ssds --adopt` checks and mounts it. {_WIPE}",
    Code.FOREIGN_SIGNATURE: _WIPE,
    Code.HAS_FILESYSTEM: f"Go back to the settings that it was set up with. {_WIPE}",
    Code.IN_USE: "Stop or unmount what uses it, then run it again.",
    Code.MISPLACED: "Wipe nothing yet, as an index may now mean another disk. Compare "
    "`nodeagent scan` with `lsblk --fs`, and give the disks their old links back. If the new "
    "names are right, run `nodeagent mount-ssds --accept-names`.",
    Code.NO_STORAGE: "Fix the disk that holds the bound directories first.",
    Code.NOT_ERASED: "Look at the kernel log: the disk may be failing.",
    Code.NOT_IN_ARRAY: "RAID 0 cannot grow, so this disk stays unused. If it is left from an older "
    f"array, wipe it, or the next boot mounts neither. {_WIPE_ARRAY}",
    Code.OTHER_SERVICE: "Choose one. To keep that service, set disks.enabled = false.",
    Code.PARTITIONED: _WIPE,
    Code.READ_ONLY: "Look at the kernel log: the disk may be failing.",
    Code.RESERVED_RAW: f"Raise disks.block to keep it raw. {_WIPE}",
    Code.TARGET_OCCUPIED: "Move away what is there, then run it again.",
    Code.TIMED_OUT: "Run it again. On slow disks, raise the setting that the message names.",
    Code.TOO_FEW_DISKS: "`nodeagent scan --all` says why each disk was passed over.",
    Code.UNREADABLE: "Look at the kernel log: the disk may be failing.",
    Code.UNSIGNED_DATA: f"{_WIPE} If disks come like this from an earlier user, and nobody needs "
    'such data on any of them, set disks.unsigned_data = "format".',
    Code.USED_BEFORE: _WIPE,
    Code.WRONG_KEY: f"Put the right key in disks.key_file. {_WIPE}",
}


def remedy_for(reason: Condition, index: int | None = None, device: str | None = None) -> str:
    return reason.remedy or REMEDIES[Code(reason.code)].format(index=index, device=device)


class RefusalError(Exception):
    """Ends the work on one volume or directory, and lets the others go on."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.reason = Condition(code, message)
