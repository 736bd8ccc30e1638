"""Cordons the Node while the node is drained or unfit, and undoes only that cordon.

It writes as a field manager of its own, so the API server knows whose cordon is whose.
"""

import contextlib
import random
import time
from typing import Any

import structlog

from nodeagent.errors import NodeAgentError
from nodeagent.health.notices import NoticeCode
from nodeagent.kubernetes.client import Client
from nodeagent.kubernetes.errors import ForbiddenError, WriteConflictError
from nodeagent.log import printable
from nodeagent.model.condition import Condition, Health
from nodeagent.model.fitness import Standing
from nodeagent.schedulers.kubernetes import events
from nodeagent.schedulers.kubernetes.brake import MANAGER, Brake, CordonCount, Stage
from nodeagent.schedulers.kubernetes.node import Node, apply
from nodeagent.schedulers.kubernetes.status import node_condition
from nodeagent.schedulers.scheduler import NodeView, Shortfall, may_resume
from nodeagent.settings.publish import PublishSettings

log = structlog.get_logger()

CLAIMS_PER_TRY = 4
SHORTEST_RECOUNT_SECONDS = 5
# However many nodes the brake holds, the whole pool is listed about this often.
RECOUNTS_PER_SECOND = 10
GRANT = "Let it patch and list nodes, or run `kubectl cordon` yourself."


class Cordon:
    def __init__(self, client: Client, node: Node, settings: PublishSettings) -> None:
        self._client, self._node, self._settings = client, node, settings
        self._label = f"{settings.domain}/cordon"
        self._annotation = f"{settings.domain}/cordon-reason"

    def follow(self, view: NodeView) -> Shortfall | None:
        """Cordon or uncordon, if that is due. Returns why a cordon that is due was not made."""
        if why := self._reason(view):
            try:
                return self._impose(why, by_operator=view.fitness.drained is not None)
            except ForbiddenError as error:
                failure = error if self._settings.cordon else None
                return Shortfall(_withheld("nodeagent may not cordon it", GRANT), failure=failure)
        if not self._is_ours:
            self._write(None)
        # A registry that has not answered may hold a drain.
        elif view.registered and may_resume(view.fitness) and not self._node.under_maintenance:
            self._write(None)
            if not self._node.spec.unschedulable:
                self._tell("Uncordoned", "the node is fit again, so nodeagent took back its cordon")
        return None

    def _reason(self, view: NodeView) -> str | None:
        """Return why the Node should be cordoned, or None."""
        fitness = view.fitness
        reasons = [] if fitness.drained is None else [f"drained: {printable(fitness.drained)}"]
        # The taint does as well for a pool that boots, and leaves the limit to real faults.
        unproven = fitness.pending and not self._node.has_taint(self._settings.startup_taint)
        if (self._settings.cordon or self._is_ours) and (fitness.faults or unproven):
            standing = Standing.UNHEALTHY if fitness.faults else Standing.NOT_READY
            reasons.append(f"{standing}: {node_condition(view).message}")
        return "; ".join(reasons) or None

    @property
    def _stage(self) -> str | None:
        return self._node.metadata.labels.get(self._label)

    @property
    def _is_ours(self) -> bool:
        fields = self._node.metadata.managed_by(MANAGER).fields
        return "f:unschedulable" in fields.get("f:spec", {})

    def _impose(self, why: str, *, by_operator: bool) -> Shortfall | None:
        if self._is_ours:
            self._write(Stage.CORDONED, why)
        elif self._node.spec.unschedulable:
            self._write(None)
        elif by_operator:  # The limit is there for a bad check.
            self._write(Stage.CORDONED, why)
            self._tell("Cordoned", why, warning=True)
        elif count := self._try_cordon(why):
            limit = f"the limit of {count.limit_percent:g}% of the pool is reached"
            remedy = "If the fault is real, run `nodeagent drain` for this node."
            retry = max(SHORTEST_RECOUNT_SECONDS, count.pool / RECOUNTS_PER_SECOND)
            return Shortfall(_withheld(limit, remedy), retry)
        return None

    def _try_cordon(self, why: str) -> CordonCount | None:
        """Cordon if the limit allows, and else return the count that stood in the way."""
        brake, told = Brake(self._client, self._node, self._settings), self._stage == Stage.BRAKED
        for attempt in range(CLAIMS_PER_TRY):
            if not (count := brake.count()).has_room:
                break
            if self._claim_and_cordon(brake, count, why):
                self._tell("Cordoned", why, warning=True)
                return None
            time.sleep(random.uniform(0, 0.2 * 2**attempt))
        self._write(Stage.BRAKED, why)
        if not told:
            message = (
                f"{count.cordons} of the pool's {count.pool} Nodes are cordoned already"
                f"{', others are about to be' if count.has_room else ''}, and "
                f"publish.cordon_limit_percent is {count.limit_percent:g}"
            )
            self._tell("CordonBraked", f"{message}; this one would be for: {why}", warning=True)
        return count

    def _claim_and_cordon(self, brake: Brake, count: CordonCount, why: str) -> bool:
        if self._stage == Stage.CLAIMED:
            self._write(None)  # Left by a crash, and so old that others may ignore it.
        self._write(Stage.CLAIMED, why)
        try:
            granted = brake.grants(self._node, count)
            self._write(Stage.CORDONED if granted else None, why)
        except WriteConflictError:
            raise  # The caller reads the Node again, and starts over.
        except NodeAgentError:
            with contextlib.suppress(NodeAgentError):
                self._write(None)
            raise
        return granted

    def _write(self, stage: Stage | None, why: str | None = None) -> None:
        found = self._node.metadata
        wanted = (stage, why) if stage else (None, None)
        same = (self._stage, found.annotations.get(self._annotation)) == wanted
        if same and self._is_ours == (stage == Stage.CORDONED):
            return
        # With the version, a cordon that someone made since we looked is not taken for ours.
        fields: dict[str, Any] = {"metadata": {"resourceVersion": found.resource_version}}
        if stage:
            fields["metadata"]["labels"] = {self._label: stage}
            fields["metadata"]["annotations"] = {self._annotation: why}
        if stage == Stage.CORDONED:
            fields["spec"] = {"unschedulable": True}
        self._node = apply(self._client, self._node, MANAGER, fields)

    def _tell(self, reason: str, message: str, *, warning: bool = False) -> None:
        (log.warning if warning else log.info)(f"{reason}: {message}")
        events.record(self._client, self._node, reason, message, warning=warning)


def _withheld(why: str, remedy: str) -> Condition:
    message = f"pods can still land here, as the Node is not cordoned: {why}"
    return Condition(NoticeCode.CORDON_WITHHELD, message, Health.DEGRADED, "cordon", remedy=remedy)
