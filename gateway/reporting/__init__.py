"""Describes jobs from the record and their folders. It never asks Slurm."""
