"""One module for each use of the gateway."""
