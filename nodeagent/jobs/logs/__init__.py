"""A program's output: from its pipes to the terminal and to files, and back to its user.

`relay` reads the pipes, and hands each chunk to the `outlet`s of the `console` and the `store`.
`last_lines` carries a failed rank's last words to the other nodes.
"""
