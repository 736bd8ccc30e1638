"""The plan for one volume, whatever its layer and use."""

from msgspec.structs import replace

from nodeagent.disks.facts import Plan, Survey
from nodeagent.disks.plan.array import LATE, bare_disk, plan_array
from nodeagent.disks.plan.disk import plan_filesystem, plan_raw


def plan_volume(survey: Survey, *, adopt: bool = False, encrypt: str = "off") -> Plan:
    volume, point = survey.volume, survey.point
    if survey.failure:
        return Plan(refusals=(survey.failure,))
    members = tuple(survey.disks)
    if volume.layer and not point.in_place:
        if not (bare := bare_disk(survey)):
            return plan_array(survey)
        members = (bare,)
    disk = survey.disks[members[0]]
    if volume.use == "block":
        plan = plan_raw(disk, point)
    else:
        plan = plan_filesystem(disk, point, adopt=adopt, encrypt=encrypt)
    return replace(
        plan,
        members=members,
        left_out={ssd: (LATE,) for ssd in volume.ssds if ssd not in members},
        striped=survey.assembly is not None and point.in_place,
    )
