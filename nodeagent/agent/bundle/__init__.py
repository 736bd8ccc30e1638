"""Collects what a vendor or a bug report needs to know of this machine, in one archive."""
