"""The queue for a job's free tasks.

A claim removes one ticket and one free index, so everyone else's aim stays the same.
"""

from nodeagent.registry.backend import FreeTasks, free_index
from nodeagent.registry.kv.layout import TASK_KEY_BASE, Keys
from nodeagent.registry.kv.store import Page, Read, Store

# Enough of a job's highest tasks to get past the usual few that were chosen by hand.
HIGHEST_TASKS = 4


def summary_reads(keys: Keys, job: str) -> list[Read]:
    """What to read while drawing a ticket. The reply is small however large the job is."""
    return [
        Read(keys.ticket(job), prefix=True, limit=1),
        Read(keys.task(job), prefix=True, limit=HIGHEST_TASKS, values=False),
    ]


def aim_from_summary(tickets: Page, tasks: Page) -> int | None:
    """For the ticket that was just drawn. None if the summary showed too little."""
    highest = _indices(tasks)
    index = free_index(tickets.total - 1, tasks.total, highest)
    return index if len(highest) == tasks.total or (highest and highest[-1] < index) else None


def free_tasks(store: Store, keys: Keys, job: str, node: str) -> FreeTasks:
    """From the whole queue. A node with no ticket aims as if it were last."""
    reads = [read._replace(limit=None) for read in summary_reads(keys, job)]
    tickets, tasks = store.transact(reads).pages
    queue = [ticket.key for ticket in sorted(tickets.entries, key=lambda entry: entry.revision)]
    own = keys.ticket(job, node)
    taken = _indices(tasks)
    return FreeTasks(*(free_index(n, len(taken), taken) for n in ([*queue, own].index(own), 0)))


def _indices(tasks: Page) -> list[int]:
    names = (entry.key.rpartition("/")[2] for entry in tasks.entries)
    return [TASK_KEY_BASE - int(name) for name in names if len(name) == 10 and name.isdecimal()]
