"""Moves recorded jobs on: gathers evidence, decides, acts on Slurm, and records what has changed."""
