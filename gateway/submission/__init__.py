"""From a request to jobs that Slurm has, each exactly once."""
