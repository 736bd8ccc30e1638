"""Tells local SSDs from other disks: a profile for each cloud, and the user's match rules."""

import re
from collections.abc import Sequence
from enum import StrEnum
from itertools import chain
from pathlib import Path, PurePath

from msgspec import Struct

from nodeagent.disks.discover.rules import fits, fitting_links
from nodeagent.disks.discover.transport import network_transport
from nodeagent.disks.facts import MATCH_RULE, BlockDevice, Ssd
from nodeagent.model.condition import Condition
from nodeagent.settings.disks import MatchRule


class PassedOver(StrEnum):
    """Why a disk is not one of the local SSDs."""

    UNRECOGNISED = "unrecognised"
    """No cloud profile or match rule claims it."""
    NETWORK_DISK = "network_disk"
    """Its model or transport is that of a network disk."""
    SYSTEM_DISK = "root_disk"
    """The system runs from it."""
    EXCLUDED = "excluded"
    """A rule of disks.exclude fits it."""
    NO_LINK = "no_link"
    """It is a local SSD that nothing numbers."""
    AMBIGUOUS = "ambiguous"
    """Another disk has the same serial."""
    OVER_LIMIT = "over_limit"
    """Its index would be past the limit."""


class Profile(Struct, frozen=True):
    """How one cloud's local SSDs of one interface are recognised and numbered."""

    platform: str
    interface: str
    links: tuple[str, ...]
    """Patterns for the end of a link, best first. They capture a `number` or a `serial`."""
    model: str
    first_number: int = 0
    serials_differ: bool = True
    """Google gives every machine the same serials, so there only the number names a disk."""
    unwritten_is_noise: bool = False


_SERIAL = r"(?P<serial>[^_/]+?)(_\d+|-ns-\d+)?"
PROFILES = (
    Profile(
        "google",
        "scsi",
        links=(
            r"by-id/google-local-ssd-(?P<number>\d+)",
            r"by-id/scsi-0Google_EphemeralDisk_local-ssd-(?P<number>\d+)",
        ),
        model="EphemeralDisk",
        serials_differ=False,
    ),
    Profile(
        "google",
        "nvme",
        links=(r"by-id/google-local-nvme-ssd-(?P<number>\d+)",),
        model=r"nvme_card\d*",
        serials_differ=False,
    ),
    Profile(
        "aws",
        "nvme",
        links=(rf"by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_{_SERIAL}",),
        model="Amazon_EC2_NVMe_Instance_Storage",
        unwritten_is_noise=True,
    ),
    Profile(
        "azure",
        "nvme",
        links=(
            r"azure/local/by-index/(?P<number>[1-9]\d*)",
            r"azure/local/by-serial/(?P<serial>[^/]+)",
            rf"by-id/nvme-Microsoft_NVMe_Direct_Disk_(v2_)?{_SERIAL}",
        ),
        model="Microsoft_NVMe_Direct_Disk(_v2)?",
        first_number=1,
        unwritten_is_noise=True,
    ),
)
# Google's NVMe disks have their controller's number in the model, and Google's SCSI disks their
# own in the serial.
GOOGLE_CONTROLLER = re.compile(r"nvme_card(\d*)")
GOOGLE_SCSI_SERIAL = re.compile(r"local-ssd-(\d+)")
# Azure's SCSI temporary disk has the model of its network disks, so it is passed over with them.
NETWORK_MODELS = re.compile(
    "PersistentDisk|nvme_card-pd|Amazon_Elastic_Block_Store|MSFT_NVMe_Accelerator"
    "|Virtual_Disk|BlockVolume"
)
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def recognise(device: BlockDevice, rules: Sequence[MatchRule]) -> Ssd | Condition:
    """Claim a disk, or say why not."""
    model = (device.model or "").replace(" ", "_")
    if network := NETWORK_MODELS.search(" ".join((model, *device.links))):
        return Condition(PassedOver.NETWORK_DISK, f"{network[0]} is a network disk")
    if transport := network_transport(device):
        return Condition(PassedOver.NETWORK_DISK, f"it is a network disk, by {transport}")
    by_model = [profile for profile in PROFILES if re.fullmatch(profile.model, model)]
    claims = chain(
        (_by_link(device, profile) for profile in PROFILES),
        (_by_model(device, profile) for profile in by_model),
        (_by_rule(device, rule) for rule in rules),
    )
    if ssd := next(filter(None, claims), None):
        return ssd
    if by_model:
        message = f"{device.model} is a local SSD, but udev made no link that numbers it"
        return Condition(PassedOver.NO_LINK, message)
    return Condition(PassedOver.UNRECOGNISED, "no cloud profile or disks.match rule claims it")


def _by_link(device: BlockDevice, profile: Profile) -> Ssd | None:
    matches = [
        match
        for pattern in profile.links
        for link in _longest_first(device.links)
        if (match := re.fullmatch(f"/dev/disk/{pattern}", link))
        and not re.search(r"-part\d+$", link)
    ]
    if not matches:
        return None
    captured = {key: text for match in reversed(matches) for key, text in match.groupdict().items()}
    number = int(captured["number"]) - profile.first_number if "number" in captured else None
    if _google_number(device, profile) not in (None, number):
        return _by_model(device, profile)
    serial = device.serial or captured.get("serial")
    return _claim(device, profile, matches[0].string, serial, number)


def _by_model(device: BlockDevice, profile: Profile) -> Ssd | None:
    number = _google_number(device, profile)
    if number is None and not (profile.serials_differ and device.serial):
        return None
    return _claim(device, profile, _own_path(device), device.serial, number)


def _google_number(device: BlockDevice, profile: Profile) -> int | None:
    """The number that the device itself gives.

    On a shared controller Google's udev rule takes it from the kernel's name, and from Linux 6.12
    the kernel numbers namespaces in the order in which they answer.
    """
    if profile.platform != "google":
        return None
    if profile.interface == "scsi":
        serial = GOOGLE_SCSI_SERIAL.fullmatch(device.serial or "")
        return int(serial[1]) if serial else None
    if not device.namespace:
        return None
    if controller := GOOGLE_CONTROLLER.fullmatch(device.model or ""):
        return int(controller[1] or 0) + device.namespace - 1
    # Under another model, only a controller with several namespaces shows that it is shared.
    siblings = Path(device.sys_path).parent.glob("nvme*n*/nsid")
    return device.namespace - 1 if device.namespace > 1 or len(list(siblings)) > 1 else None


def _own_path(device: BlockDevice) -> str:
    """A link that cannot pass to another namespace of the drive, or else the device node."""
    own_ending = (f"_{device.namespace}", f"-{device.namespace:08x}") if device.namespace else ""
    own = (link for link in device.links if link.endswith(own_ending) and "/google-" not in link)
    return next(own, device.node)


def _claim(
    device: BlockDevice, profile: Profile, path: str, serial: str | None, number: int | None
) -> Ssd:
    name = serial if serial and profile.serials_differ else f"{profile.interface}-{number}"
    platform, interface, noise = profile.platform, profile.interface, profile.unwritten_is_noise
    return Ssd(device, platform, interface, path, f"{platform}:{name}", number, noise)


def _by_rule(device: BlockDevice, rule: MatchRule) -> Ssd | None:
    links = fitting_links(device, rule)
    # A size alone would also catch the many kinds of virtual disk that have no link or model.
    named = links or (rule.model and device.model) or rule.serial
    if not named or not fits(device, rule):
        return None
    path = next(iter(_longest_first(links)), device.node)
    name = device.serial or (PurePath(path).name if links else _slot(device))
    interface = "nvme" if "nvme" in device.node else "scsi"
    return Ssd(device, MATCH_RULE, interface, path, f"{MATCH_RULE}:{name}")


def _slot(device: BlockDevice) -> str:
    """Name a disk by where it is plugged in, as a last resort."""
    adapter = PCI_ADDRESS.findall(device.sys_path)[-1:]
    scsi_address = re.findall(r"/\d+:(\d+:\d+:\d+)/block/", device.sys_path)
    return "@".join([str(device.model), *adapter, *scsi_address, str(device.namespace or 1)])


def _longest_first(links: Sequence[str]) -> list[str]:
    """Sort links so that a namespace's own comes before the one that it shares with its drive."""
    return sorted(links, key=lambda link: (-len(link), link))
