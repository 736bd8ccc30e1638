"""The channel between the nodes of a run: typed requests and byte streams over mutual TLS.

`keys` makes a process's identity, `server` answers, `client` asks, and `link` is one connection.
"""
