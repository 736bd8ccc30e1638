"""Puts the parts in order: brings a node up once, or keeps it advertised."""
