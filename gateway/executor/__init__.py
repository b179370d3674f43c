"""Python functions as jobs, behind `concurrent.futures`."""
