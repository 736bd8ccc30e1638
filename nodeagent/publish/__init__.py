"""Writes a node or a membership in someone else's format."""
