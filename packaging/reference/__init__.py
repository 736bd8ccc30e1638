"""Writes the reference page, the example settings and the man page from the code itself."""
