"""The [disks] section."""

import grp
import pwd
import re
from collections import Counter
from enum import StrEnum
from itertools import permutations
from pathlib import PurePosixPath
from typing import Annotated, Literal
from urllib.parse import quote

from msgspec import Meta

from nodeagent.settings.section import AbsolutePath, Clean, Seconds, Section, absolute_path

MAX_DISKS = 64
MAX_BOUND_DIRECTORIES = 64
# The copy on the SSD is named after the whole path, with room for a prefix or a suffix.
MAX_BOUND_PATH = 235
# One more would be -1, which chown takes for "no change".
MAX_ID = 2**32 - 2

FilesystemType = Literal["ext4", "xfs"]
Encryption = Literal["off", "ephemeral", "key-file"]
DiskCount = Annotated[int, Meta(ge=0, le=MAX_DISKS)]


class DiskDefault(StrEnum):
    """These equal the same text in a file, and yet can be told from it."""

    OWNER = "root:root"
    MODE = "1777"


SIZE_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([a-z]*)", str(size).strip().lower())
    if not match or match[2] not in SIZE_UNITS:
        raise ValueError(f"{size!r} is not a size in bytes, or with a unit such as GB or GiB")
    return int(float(match[1]) * SIZE_UNITS[match[2]])


def parse_spec(spec: str) -> Counter[tuple[str, str]]:
    """Count the disks of each (interface, format) in a spec such as `2,scsi,fs;1,nvme,block`."""
    counts: Counter[tuple[str, str]] = Counter()
    for group in filter(None, map(str.strip, spec.split(";"))):
        fields = [field.strip().lower() for field in group.split(",")]
        if len(fields) != 3:
            raise ValueError(f"{group!r} is not COUNT,INTERFACE,FORMAT, such as 2,scsi,fs")
        count, interface, disk_format = fields
        if not re.fullmatch(r"[0-9]{1,9}", count):
            raise ValueError(f"the count in {group!r} is not a whole number")
        if interface not in ("scsi", "nvme"):
            raise ValueError(f"the interface in {group!r} is neither scsi nor nvme")
        if disk_format not in ("fs", "block"):
            raise ValueError(f"the format in {group!r} is neither fs nor block")
        counts[interface, disk_format] += int(count)
    if counts.total() > MAX_DISKS:
        raise ValueError(f"it counts {counts.total()} disks, and the limit is {MAX_DISKS}")
    return counts


def parse_owner(owner: str) -> tuple[int, int]:
    """The user and group ids in `USER[:GROUP]`. Without a group, the user's own is meant."""
    user, _, group = (part.strip() for part in owner.partition(":"))
    try:
        if not group:
            account = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
            return account.pw_uid, account.pw_gid
        return (
            int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid,
            int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid,
        )
    except KeyError:
        raise ValueError(f"{owner!r} names a user or group that this machine lacks") from None


def _owner(owner: str) -> str:
    """Names are looked up only when they are needed, as an image may get its users later."""
    parts = [part.strip() for part in owner.split(":")]
    if len(parts) > 2 or not parts[0] or not owner.isprintable():
        raise ValueError("an owner is USER or USER:GROUP")
    if any(part.isdecimal() and int(part) > MAX_ID for part in parts):
        raise ValueError(f"a user or group id is at most {MAX_ID}")
    return owner


def _mount_root(text: str) -> str:
    if ":" in text:
        raise ValueError("a colon would split the list of scratch folders that jobs are given")
    return absolute_path(text)


def _spec(text: str) -> str | None:
    groups = parse_spec(text).items()
    return ";".join(f"{count},{interface},{form}" for (interface, form), count in groups) or None


def _mode(mode: int | str) -> str:
    # The number 777 and the number 0o777 cannot be told from 0o1411 and 511.
    if isinstance(mode, int) or not re.fullmatch(r"0?[0-7]{3,4}", mode):
        raise ValueError('a mode is octal digits in quotes, such as "1777"')
    return mode


def _mount_options(text: str) -> str:
    options = [option.strip() for option in text.split(",") if option.strip()]
    for option in options:
        if not option.isprintable():
            raise ValueError("an option has a control character")
        if option.lower() in ("bind", "rbind", "loop", "move", "remount", "ro"):
            raise ValueError(f"{option!r} would not give a writable mount of the disk")
    return ",".join(options)


def _bound_directories(paths: tuple[str, ...]) -> tuple[str, ...]:
    directories = tuple(dict.fromkeys(map(absolute_path, paths)))
    if len(directories) > MAX_BOUND_DIRECTORIES:
        raise ValueError(
            f"it has {len(directories)} paths, and the limit is {MAX_BOUND_DIRECTORIES}"
        )
    if any(len(quote(path, safe="")) > MAX_BOUND_PATH for path in directories):
        raise ValueError(f"a path is longer than {MAX_BOUND_PATH} characters, once URL-encoded")
    for inner, outer in permutations(directories, 2):
        if PurePosixPath(inner).is_relative_to(outer):
            raise ValueError(f"{inner} is inside {outer}")
    return directories


class MatchRule(Section, frozen=True):
    """Fits the disks that meet all of its conditions. Letter case is ignored."""

    by_id: str | None = None
    """A glob over the disk's names in /dev/disk/by-id."""
    model: str | None = None
    """A glob over the disk's model."""
    serial: str | None = None
    """A glob over the disk's serial number."""
    min_size: int | str | None = None
    """The least size, in bytes or with a unit such as TB or TiB."""
    max_size: int | str | None = None
    """The greatest size."""

    def __post_init__(self) -> None:
        conditions = (self.by_id, self.model, self.serial, self.min_size, self.max_size)
        # Skipping it would widen the rule, and a template with a missing value leaves just this.
        if any(not str(condition).strip() for condition in conditions):
            raise ValueError("a rule has an empty condition")
        if not any(conditions):
            raise ValueError("a rule needs by_id, model, serial, min_size or max_size")
        if not self.sizes:
            raise ValueError("min_size is above max_size")

    @property
    def sizes(self) -> range:
        largest = 2**63 if self.max_size is None else parse_size(self.max_size)
        return range(parse_size(self.min_size or 0), largest + 1)


class DiskSettings(Section, frozen=True):
    """Which disks are local SSDs, and how they are set up."""

    enabled: bool = True
    """With false, `up` and `mount-ssds` leave the disks alone."""
    block: DiskCount = 0
    """Disks with an index below this stay raw, as /dev/disk/nodeagent/ssd<index>."""
    fs_type: FilesystemType = "ext4"
    """The filesystem for blank disks. A disk that has either kind keeps it."""
    raid0: bool = False
    """Stripe the disks that are not raw. Set expect too, as an array cannot take a late disk."""
    spec: Annotated[str, Clean(_spec)] | None = None
    """The Kubernetes script's roles and paths, in place of block and raid0. Unset: nodeagent's own.
    Example: "2,scsi,fs;1,nvme,block" """
    ephemeral: bool = False
    """As that script does: stripe the NVMe disks, and move the directories of the kubelet, the
    container runtime and the pods' logs onto them."""
    container_runtime: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][\w.-]{0,63}$")] = "containerd"
    """The runtime whose directory in /var/lib moves when ephemeral is on."""
    expect: DiskCount | None = None
    """Wait for this many disks, and touch none if fewer come. Unset: use what is there. Example:
    8"""
    expect_timeout: Seconds = 30
    """How long to wait for the expected disks."""
    unsigned_data: Literal["refuse", "format"] = "refuse"
    """With "format", data that has no known signature counts as blank, and is destroyed. It is for
    disks that come with an earlier user's leftovers."""
    foreign_filesystem: Literal["refuse", "adopt"] = "refuse"
    """With "adopt", an ext4 or XFS filesystem that nodeagent did not make is checked and mounted,
    and stays adopted. spec implies it."""
    encrypt: Encryption = "off"
    """Encrypt new filesystems: "ephemeral" with a key that lasts one boot, or "key-file" to keep
    the data. Raw disks are not encrypted."""
    key_file: AbsolutePath | None = None
    """The key for encrypt = "key-file", which only root may read. Unset: none. Example:
    "/etc/nodeagent/disks.key" """
    match: tuple[MatchRule, ...] = ()
    """Other disks to claim, such as [{ model = "SAMSUNG MZQL2*", min_size = "3 TB" }]. A rule takes
    by_id, model, serial, min_size and max_size, and all that it has must hold."""
    exclude: tuple[MatchRule, ...] = ()
    """Disks never to claim, by rules as in match, such as [{ serial = "S64HNE0T812345" }]."""
    mount_root: Annotated[str, Clean(_mount_root)] = "/mnt/disks"
    """The directory that holds the mount points, ssd<index> and array. It may have no colon."""
    mount_options: Annotated[str, Clean(_mount_options)] = "noatime"
    """Passed to mount -o, after nosuid, nodev and, for ext4, errors=remount-ro."""
    owner: Annotated[str, Clean(_owner)] = DiskDefault.OWNER
    """Who owns the top of a new filesystem: USER or USER:GROUP, by name or number. Once owner or
    mode is set, even to its default, both are also enforced on a filesystem that holds files."""
    mode: Annotated[str | int, Clean(_mode)] = DiskDefault.MODE
    """The permissions of that directory, as octal digits in quotes."""
    discard: bool = False
    """Discard a blank disk before formatting it. Cloud disks come trimmed, and this can be slow."""
    bind: Annotated[tuple[str, ...], Clean(_bound_directories)] = ()
    """Directories to move onto the SSDs, such as "/var/lib/containerd"."""
    probe_timeout: Seconds = 30
    """The deadline to read or lock a disk, and for nodeagent's own few writes to it."""
    command_timeout: Seconds = 120
    """The deadline to format, check or mount a disk."""
    copy_timeout: Seconds = 600
    """The deadline to copy a directory onto the SSDs."""

    def __post_init__(self) -> None:
        if self.spec and not self.ephemeral and (self.block or self.raid0):
            raise ValueError("spec gives every disk its role, so it excludes block and raid0")
        if self.ephemeral and self.block:
            raise ValueError("ephemeral stripes every NVMe disk, so it excludes block")
        if self.spec and not self.ephemeral and self.bind:
            raise ValueError("spec's disks are emptied by the provisioner, so it excludes bind")
        if self.encrypt == "key-file" and not self.key_file:
            raise ValueError('encrypt = "key-file" needs key_file')

    @property
    def adopts(self) -> bool:
        return self.foreign_filesystem == "adopt" or bool(self.spec)

    @property
    def enforces_permissions(self) -> bool:
        return not (isinstance(self.owner, DiskDefault) and isinstance(self.mode, DiskDefault))

    def safeguards(self, fs_type: str, *, for_jobs: bool = True) -> set[str]:
        """The mount options that come before mount_options, less those that it overrules."""
        wanted = {"suid": "nosuid", "dev": "nodev"} if for_jobs else {}
        if fs_type == "ext4":
            wanted["errors"] = "errors=remount-ro"
        given = {option.partition("=")[0] for option in self.mount_options.split(",")}
        return {option for opposite, option in wanted.items() if opposite not in given}

    def permissions(self) -> tuple[int, int, int]:
        """The user, group and mode of a filesystem's top folder."""
        return *parse_owner(self.owner), int(str(self.mode), 8)
