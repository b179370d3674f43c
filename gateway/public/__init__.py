"""Reads the jobs that other users have published under `paths.public`."""
