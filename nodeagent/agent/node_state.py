"""What the daemon knows at one moment."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.agent.describe import Description
from nodeagent.model.condition import Condition
from nodeagent.model.fitness import Fitness
from nodeagent.model.node import Member, Removed, Spare
from nodeagent.tf import xla


class NodeState(Struct, frozen=True):
    description: Description
    registered: Member | Spare | Removed | None = None
    """The registry's last word on this node, which an outage does not change. None at first."""
    registry_error: str | None = None
    """Why the last heartbeat failed, if it did."""
    seconds_to_ready: float | None = None

    @property
    def member(self) -> Member | None:
        """With the hardware as it is now, even while the registry cannot be told."""
        if not isinstance(self.registered, Member):
            return None
        return replace(self.registered, advertisement=self.description.advertisement)

    @property
    def fitness(self) -> Fitness:
        """The machine's, with the drain that the registry last told of, task or no task."""
        drained = self.registered.drained if self.registered else None
        return replace(self.description.fitness, drained=drained)

    @property
    def reasons(self) -> tuple[Condition, ...]:
        if member := self.member:
            return member.reasons
        match self.registered:
            case Spare(why=why):
                absent = Condition("spare", why)
            case Removed(why=why):
                absent = Condition("not_a_member", why)
            case _:
                absent = Condition("not_a_member", self.registry_error or "it has not joined yet")
        return absent, *self.description.advertisement.reasons

    @property
    def ready(self) -> bool:
        return not self.reasons

    @property
    def summary(self) -> str:
        """One line, for `systemctl status`."""
        if not (member := self.member):
            return f"Not a member: {self.reasons[0].message}"
        offered = member.advertisement
        counts = Counter(each.type for each in offered.devices if each.type not in xla.DEVICE_TYPES)
        del counts["CPU"]
        counts["SSD"] = sum(disk.state == "ready" for disk in offered.disks)
        hardware = ", ".join(f"{number} x {kind}" for kind, number in counts.items() if number)
        sentences = [f"{member.job}/{member.task} at {member.address}, {hardware or 'CPU only'}"]
        if member.drained is not None:
            sentences.append(f"Not ready, as it is drained: {member.drained}")
        elif member.reasons:
            sentences.append(f"Not ready: {member.reasons[0].message}")
        elif member.conditions:
            sentences.append(f"Ready, but {member.health}: {member.conditions[0]}")
        else:
            sentences.append("Ready")
        if self.registry_error:
            sentences.append(f"Retrying the registry: {self.registry_error}")
        return ". ".join(sentences)
