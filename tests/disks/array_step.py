"""array_step.py STEP MEMBER ARRAY PLATFORM: one step on a killed run's array, without mdadm."""

import json
import sys
from pathlib import Path

from nodeagent.disks.apply import mdadm
from nodeagent.disks.apply.array import start_array
from nodeagent.disks.apply.run import DiskRun
from nodeagent.disks.discover.devices import device_named
from nodeagent.disks.facts import Fill, Findings, Plan, Signature, Ssd, Step, Survey, Volume
from nodeagent.disks.ledger import Ledger
from nodeagent.disks.locks import DeviceLocks
from nodeagent.settings.disks import DiskSettings

step, *nodes = sys.argv[1:4]
member, array = (device_named(Path(node).name) for node in nodes)
mdadm.running, mdadm.create = lambda _: array, lambda *_: None

ssd = Ssd(
    member, sys.argv[4], "scsi", member.node, "member", unwritten_is_noise=sys.argv[4] == "aws"
)
signature = Signature("linux_raid_member", "uuid", "any:nodeagent")
found = Findings((signature,), blank_fills=frozenset(Fill))
survey = Survey(Volume((ssd,), "filesystem", "/mnt/array", "raid0"), disks={ssd: found})
run = DiskRun(DiskSettings(), Ledger("/run/state"), dry_run=False, progress=lambda *_: None)
with DeviceLocks(run.settings) as locks:
    done, _ = start_array(survey, Plan((Step(step),), members=(ssd,)), locks, run)
Path("/run/refusals").write_text(json.dumps([reason.code for reason in done.refusals]))
