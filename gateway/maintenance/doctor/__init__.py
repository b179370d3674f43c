"""Checks the set-up. A fault is a finding with its cure, never an error."""
