"""The values that pass from discovery and probing to the plan, and from there to its execution."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from nodeagent.model.condition import Condition

MATCH_RULE = "match"
REUSABLE = ("ext4", "xfs")
MEMBER_SIGNATURE = "linux_raid_member"
ARRAY_NAME = "nodeagent"
# With this home host, a change of host name does not rename the array.
ARRAY_HOST = "any"
# The label in a LUKS header of ours, and the start of its mapping's name, by disks.encrypt.
LUKS_LABELS = {"key-file": "nodeagent", "ephemeral": "nodeagent-ephemeral"}
PRIVATE_FOLDER = ".nodeagent"
SCRATCH_FOLDER = f"{PRIVATE_FOLDER}/scratch"

# A UUID goes into paths and commands.
Uuid = Annotated[str, Meta(pattern=r"^[0-9a-fA-F-]{36}$")]


class BlockDevice(Struct, frozen=True):
    """A disk or an array, as the kernel and udev show it in this boot."""

    node: str
    number: int
    sys_path: str
    size_bytes: int
    links: tuple[str, ...] = ()
    model: str | None = None
    serial: str | None = None
    """The namespaces of one NVMe drive share its serial, so all but the first add their id."""
    namespace: int | None = None


class Ssd(Struct, frozen=True):
    """A disk that a cloud's profile or a match rule claims."""

    block: BlockDevice
    platform: str
    interface: str
    path: str
    identity: str
    """Names the disk across boots, and sorts in serial order."""
    number: int | None = None
    """The cloud's own number for the disk, from 0."""
    unwritten_is_noise: bool = False
    index: int = -1
    """Given out once all the disks are known."""

    @property
    def name(self) -> str:
        return f"ssd{self.index}"

    @property
    def device(self) -> str:
        return self.block.node

    @property
    def size_bytes(self) -> int:
        return self.block.size_bytes

    @property
    def sys_path(self) -> str:
        return self.block.sys_path

    @property
    def evidence(self) -> Condition:
        by_rule = self.platform == MATCH_RULE
        source = "a disks.match rule" if by_rule else f"the {self.platform} profile"
        return Condition(self.platform, f"{source} claims {self.path}")


class Volume(Struct, frozen=True):
    """One thing that a workload uses: disks, perhaps a layer over them, and a use."""

    ssds: tuple[Ssd, ...]
    use: Literal["filesystem", "block"]
    target: str
    """The mount point or link. A link that is named by UUID has no name before it has one."""
    layer: Literal["raid0"] | None = None
    by_uuid_folder: str | None = None

    @property
    def role(self) -> str:
        return self.layer or self.use

    def by_uuid_path(self, uuid: str) -> str:
        return f"{self.by_uuid_folder}/local-ssd-{uuid}"

    def link(self, uuid: str) -> str:
        return self.by_uuid_path(uuid) if self.by_uuid_folder else self.target


class Seen(StrEnum):
    """What a disk held when a run last looked."""

    BLANK = "blank"
    DATA = "data"
    """A signature or structure, which a reset by the cloud would take away."""
    NOISE = "noise"
    """Noise that may be ciphertext."""


class DiskRecord(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What the ledger remembers of a disk, or of an array or encrypted volume on top of one."""

    index: Annotated[int, Meta(ge=0)] | None = None
    seen: Seen | None = None
    fingerprint: int | None = None
    """A checksum of the noise of a disk that looked new. It shows if that is written over."""
    used: bool = False
    """A run found it in use, so it may hold data that the samples miss."""
    erasing: bool = False
    """An erase was begun, and has not ended."""
    wiped: bool = False
    """It has been wiped, which voids its line in the Kubernetes script's map."""
    content_uuid: str | None = None
    """Of the filesystem, array or encrypted volume that we made on it, or adopted."""
    had_filesystem: bool = False
    """It has been mounted. 0.1.0 noted this, and not the UUID."""
    bare_array: bool = False
    """It was the only disk for RAID 0, so it holds the array's filesystem by itself."""
    directories: tuple[str, ...] = ()
    """The bound directories whose live copy it holds."""
    raw_uuid: Uuid | None = None
    """Set once the disk has been handed out raw. It names the disk in the by-uuid layout."""
    raw_held_data: bool = False
    """Finding the raw disk blank would mean that it was wiped."""
    links: tuple[str, ...] = ()
    """Every name that a raw disk has had, by which it is known while it shows no serial."""
    format_intent: Uuid | None = None
    array_intent: Uuid | None = None


def layer_identity(uuid: str | None) -> str:
    """The ledger's key for the array or encrypted volume that has this UUID."""
    return f"layer:{uuid}"


class Signature(Struct, frozen=True):
    type: str
    uuid: str | None = None
    label: str | None = None
    usage: str | None = None

    @property
    def is_our_array(self) -> bool:
        return (self.type, self.label) == (MEMBER_SIGNATURE, f"{ARRAY_HOST}:{ARRAY_NAME}")

    @property
    def encryption(self) -> str | None:
        """The value of disks.encrypt under which we made this LUKS header, if we did."""
        ours = (mode for mode, label in LUKS_LABELS.items() if label == self.label)
        return next(ours, None) if self.type == "crypto_LUKS" else None


class Fill(StrEnum):
    ZEROS = "zeros"
    ONES = "ones"
    NOISE = "noise"
    DATA = "data"


# NVMe lets unwritten blocks read as either.
EMPTY = frozenset({Fill.ZEROS, Fill.ONES})


class Stamp(Struct, frozen=True):
    """What our stamps on a disk say about the format that left them."""

    uuid: str
    stage: Literal["stamped", "started", "finished", "unclear"]


class Contents(Struct, frozen=True):
    """What the samples of a disk hold, apart from our stamps."""

    ends: Fill = Fill.DATA
    whole: Fill = Fill.DATA
    stamp: Stamp | None = None
    fingerprint: int | None = None
    """A checksum of the samples, if they are all noise."""


class Findings(Struct, frozen=True):
    """All that is known of one disk, running array or opened encrypted volume."""

    signatures: tuple[Signature, ...] = ()
    contents: Contents = Contents()
    record: DiskRecord = DiskRecord()
    blank_fills: frozenset[Fill] = EMPTY
    """What the samples of a blank disk may look like here."""
    partitions: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    """Each way in which the disk is taken, as the end of "it is ..."."""
    read_only: bool = False
    never_mounted: bool = False
    """Asked only of a filesystem that carries the UUID of an open intent."""
    opened: BlockDevice | None = None
    """The device that shows our encrypted volume on it, while that is open."""
    doubt: str | None = None
    """Why noise on it may be ciphertext, though new disks of its kind read as noise."""
    error: str | None = None
    """Why the rest is not to be trusted."""
    conflict: Condition | None = None
    """Set by the plan, if the disk's name, its contents and the record disagree."""

    @property
    def only_signature(self) -> Signature | None:
        return self.signatures[0] if len(self.signatures) == 1 else None

    @property
    def filesystem(self) -> Signature | None:
        only = self.only_signature
        return only if only and only.type in REUSABLE and only.uuid else None

    @property
    def array_uuid(self) -> str | None:
        return next((found.uuid for found in self.signatures if found.is_our_array), None)

    @property
    def encryption(self) -> str | None:
        return self.only_signature.encryption if self.only_signature else None

    @property
    def content_uuid(self) -> str | None:
        """The UUID of its filesystem, or of our array or encrypted volume."""
        return self.signatures[0].uuid if self.filesystem or self.encryption else self.array_uuid

    @property
    def shows_our_work(self) -> bool:
        """Whether the disk itself says that nodeagent made what it holds."""
        stamp = self.contents.stamp
        stamped = stamp and stamp.uuid == self.content_uuid
        return bool(stamped or self.array_uuid or self.encryption)

    @property
    def is_empty(self) -> bool:
        return not self.error and not self.signatures and self.contents.whole in EMPTY


class Assembly(Struct, frozen=True):
    """The md device that has taken some disks, whether or not it could start."""

    device: BlockDevice
    members: frozenset[str]

    @property
    def running(self) -> bool:
        return self.device.size_bytes > 0


class MountPointState(Struct, frozen=True):
    """What is at a volume's mount point, or in the place of its link."""

    in_place: bool = False
    """Whether the volume itself is mounted or linked there."""
    obstacle: str | None = None
    fs_type: str | None = None
    read_only: bool = False
    encryption: str | None = None
    needs_restricting: bool = False
    needs_permissions: bool = False
    needs_by_uuid: bool = False


class Survey(Struct, frozen=True):
    """What probing found for one volume."""

    volume: Volume
    point: MountPointState = MountPointState()
    disks: dict[Ssd, Findings] = {}
    """Of a volume that is mounted, only the disks under the mount."""
    assembly: Assembly | None = None
    width: int | None = None
    """How many members our array should have, if there is one."""
    failure: Condition | None = None


class Step(StrEnum):
    STOP_ARRAY = "stop array"
    CREATE_ARRAY = "create array"
    ASSEMBLE_ARRAY = "assemble array"
    CLEAR_ARRAY = "clear array"
    CLEAR_EXPIRED = "clear expired"
    ENCRYPT = "encrypt"
    UNLOCK = "unlock"
    CLEAR_VOLUME = "clear volume"
    FORMAT = "format"
    FINISH_FORMAT = "finish format"
    CHECK = "check"
    MOUNT = "mount"
    RESTRICT = "restrict"
    SET_PERMISSIONS = "set permissions"
    BIND_BY_UUID = "bind by uuid"
    RESERVE = "reserve"
    LINK = "link"
    COPY = "copy"
    BIND = "bind"
    MOVE_BACK = "move back"
    SET_ASIDE = "set aside"
    HIDE = "hide"
    UNMOUNT = "unmount"
    UNLINK = "unlink"
    LOCK = "lock"
    WIPE = "wipe"


class Plan(Struct, frozen=True):
    """What is to be done with a volume or, afterwards, what was."""

    steps: tuple[Step, ...] = ()
    refusals: tuple[Condition, ...] = ()
    """These hold for each disk of the volume that has none of its own."""
    members: tuple[Ssd, ...] = ()
    """The disks that the steps are for."""
    left_out: dict[Ssd, tuple[Condition, ...]] = {}
    striped: bool = False
    """Whether the members make an array, whose contents can be planned for only once it runs."""
    encrypted: bool = False
    """Whether the steps lead to an open encrypted volume, which gets a plan of its own."""

    def reasons(self, ssd: Ssd) -> tuple[Condition, ...]:
        return self.left_out.get(ssd) or self.refusals
