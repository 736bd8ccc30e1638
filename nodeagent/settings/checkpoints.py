"""The [checkpoints] section, for `nodeagent run --checkpoints`."""

from typing import Annotated

from msgspec import Meta

from nodeagent.model.checkpoint import MAX_COPIES, MAX_KEEP, Layout
from nodeagent.settings.section import AbsolutePath, Section


class CheckpointSettings(Section, frozen=True):
    """How `run --checkpoints` keeps a job's checkpoints. The node with rank 0 decides."""

    layout: Layout = "all"
    """With "all", every node resumes with every node's files. With "own", with its rank's."""
    copies: Annotated[int, Meta(ge=1, le=MAX_COPIES)] = 2
    """How many nodes hold each file, the writer included."""
    keep: Annotated[int, Meta(ge=1, le=MAX_KEEP)] = 2
    """How many checkpoints stay."""
    dir: AbsolutePath | None = None
    """A local folder for them. Unset: the first SSD, or the array. Example: "/scratch" """
    backup_dir: AbsolutePath | None = None
    """A shared folder for a slower, lasting copy. Unset: none. Example: "/nfs/checkpoints" """
    wait: Annotated[float, Meta(ge=0, le=24 * 3600)] = 20
    """How long to wait for absent nodes that hold the newest checkpoint's only copies."""
