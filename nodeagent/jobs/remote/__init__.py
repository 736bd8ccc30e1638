"""Other nodes, over the user's own ssh: `ssh` reaches one, and `start` begins a run on many."""
