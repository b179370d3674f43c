"""Ways into a running job. Each is an extra step of srun, so none needs ssh to the node."""
