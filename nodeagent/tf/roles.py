"""The job names that mean something to TensorFlow's distribution strategies."""

from collections.abc import Collection

TRAINING_JOBS = ("chief", "ps", "worker")
KNOWN_JOBS = (*TRAINING_JOBS, "evaluator")
SINGLE_TASK_JOBS = ("chief", "evaluator")


def collective_group(jobs: Collection[str], job: str) -> list[str]:
    """The jobs that run collectives together, the leader's first. Any other job is alone."""
    group = [name for name in ("chief", "worker") if name in jobs]
    return group if group and job in TRAINING_JOBS else [job]
