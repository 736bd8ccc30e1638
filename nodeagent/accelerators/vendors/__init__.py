"""A file for each vendor, whose `find` picks its accelerators from the census."""
