"""What can be set: a struct for each section of the settings file. `config` fills them in."""

from nodeagent.settings.accelerators import AcceleratorSettings
from nodeagent.settings.checkpoints import CheckpointSettings
from nodeagent.settings.cluster import NodeSettings, RegistrySettings
from nodeagent.settings.disks import DiskSettings
from nodeagent.settings.frameworks import FrameworkSettings
from nodeagent.settings.health import HealthSettings
from nodeagent.settings.publish import PublishSettings
from nodeagent.settings.section import Section
from nodeagent.settings.service import LogSettings, ServiceSettings
from nodeagent.settings.supervisor import SupervisorSettings


class Settings(Section, frozen=True):
    node: NodeSettings = NodeSettings()
    registry: RegistrySettings = RegistrySettings()
    disks: DiskSettings = DiskSettings()
    accelerators: AcceleratorSettings = AcceleratorSettings()
    health: HealthSettings = HealthSettings()
    frameworks: FrameworkSettings = FrameworkSettings()
    supervisor: SupervisorSettings = SupervisorSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    service: ServiceSettings = ServiceSettings()
    publish: PublishSettings = PublishSettings()
    log: LogSettings = LogSettings()
