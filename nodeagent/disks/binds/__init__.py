"""Moves directories such as /var/lib/containerd onto the SSDs, out of the reach of jobs."""
