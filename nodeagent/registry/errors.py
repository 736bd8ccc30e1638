"""The ways in which a node can fail to get, or to keep, its task."""

from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.model.address import Address
from nodeagent.model.node import BadRecord
from nodeagent.settings.cluster import NodeSettings


class ConflictError(NodeAgentError):
    """The task or address that was asked for cannot be had. Trying again will not help."""


class CloneError(ConflictError):
    """Another live machine or process goes by this node's name."""


class NotMemberError(NodeAgentError):
    """The node holds no task: it never joined, it left, or it was evicted or replaced."""


class BadRecordError(NodeAgentError):
    def __init__(self, record: BadRecord) -> None:
        node = record.key.rpartition("/")[2]
        super().__init__(
            str(record), hint=f"It was kept as it is. `nodeagent evict {node}` removes it."
        )
        self.record = record


class JobFullError(UnavailableError):
    """No task of the job can be had now. One may come free."""


class RefillingError(JobFullError):
    """A task looks free, but only because the registry lost data. Its holder may come back."""


class LeaseLostError(UnavailableError):
    """A write named a lease that has lapsed."""

    def __init__(self) -> None:
        super().__init__("the registry was so slow that a lease lapsed", hint="Try again.")


def job_full(wanted: NodeSettings) -> JobFullError:
    return JobFullError(
        f"job {wanted.job} is full at size {wanted.job_size}, and none of its members "
        f"has been down for {wanted.takeover_after:g} s",
        hint="Try again later, evict a member that is gone, or raise node.job_size.",
    )


def refilling(cluster: str) -> RefillingError:
    return RefillingError(
        f"the registry lost data of cluster {cluster}, whose members are taking their tasks again",
        hint="Try again in a minute.",
    )


def task_held(wanted: NodeSettings, holder: str) -> ConflictError:
    return ConflictError(
        f"task {wanted.task} of job {wanted.job} is held by node {holder}",
        hint=f"Choose another --task, or run `nodeagent evict {holder}` if that node is gone.",
    )


def address_held(address: Address, holder: str) -> ConflictError:
    return ConflictError(
        f"the address {address} is held by node {holder}",
        hint=f"Choose another --address, or run `nodeagent evict {holder}` if it is gone.",
    )
