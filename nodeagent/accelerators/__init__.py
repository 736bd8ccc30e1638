"""Finds accelerators, judges their health, and numbers those that a job can use."""
