"""A task's ServerDef, and the session config that it may carry."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from nodeagent.tf import protos
from nodeagent.tf.device_name import DeviceName
from nodeagent.tf.roles import TRAINING_JOBS, collective_group

Jobs = Mapping[str, Mapping[int, str]]
"""The address of each task, by job and index."""


def server_def(jobs: Jobs, job: str, task: int, session: Mapping[str, Any] | None) -> Message:
    return protos.ServerDef(
        cluster={"job": [{"name": name, "tasks": jobs[name]} for name in sorted(jobs)]},
        job_name=job,
        task_index=task,
        protocol="grpc",
        default_session_config=session,
    )


def session_config(
    jobs: Jobs,
    job: str,
    *,
    gpu_count: int | None,
    visible_gpus: Sequence[int],
    filters: Sequence[DeviceName],
    coordinate: bool,
) -> dict[str, Any]:
    """The fields of a ConfigProto. The leaders are those that TensorFlow's strategies choose."""
    group = collective_group(jobs, job)
    experimental: dict[str, Any] = {"collective_group_leader": _first_task(jobs, group[0])}
    if coordinate:
        leader = "ps" if "ps" in jobs and job in TRAINING_JOBS else group[0]
        experimental["coordination_config"] = {
            "service_type": "standalone",
            "service_leader": _first_task(jobs, leader),
            "enable_health_check": True,
            "coordinated_job_list": [{"name": n, "num_tasks": len(jobs[n])} for n in group],
        }
    visible = ",".join(map(str, visible_gpus))
    return {
        "device_count": {"CPU": 1} | ({} if gpu_count is None else {"GPU": gpu_count}),
        "gpu_options": {"visible_device_list": visible} if visible else None,
        "device_filters": [str(name) for name in filters],
        "experimental": experimental,
    }


def _first_task(jobs: Jobs, job: str) -> str:
    return DeviceName(job, 0, min(jobs[job])).task_name
