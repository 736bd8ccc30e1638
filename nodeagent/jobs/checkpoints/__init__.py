"""Keeps a run's checkpoints on the nodes' own disks, so that they outlive any one node.

In the supervisor, `service` starts the `copier`, a process that does all the work. The copier of
rank 0 gives `orders` to all over the `mesh`: `restore` before an attempt, and `commit` during it,
both by the pure decisions in `plan`. On each node a `worker` carries them out, between the
program's `work_folder` and the `store`.
"""
