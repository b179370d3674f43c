"""Runs a file at each slot of its schedule. `sync` does the work, and the slot is the key of its run."""
