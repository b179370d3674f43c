"""Follows and controls the jobs that Slurm has."""
