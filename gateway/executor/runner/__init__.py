"""Runs in the job, as the package `gateway_runner` of an archive that holds cloudpickle too. It needs only Python."""
