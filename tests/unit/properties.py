"""Property tests try the same examples on every run, and keep nothing between runs."""

from hypothesis import HealthCheck, settings


def examples(count):
    return settings(
        max_examples=count, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
