"""From a request to recorded jobs, which `reconcile` then gets to Slurm."""
