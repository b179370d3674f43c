"""Plumbing that knows nothing of Slurm."""
