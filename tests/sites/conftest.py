from pathlib import Path

import pytest

from tests.cluster.conftest import _inside_the_cluster, alice, bob, new_user  # noqa: F401

PROFILE_FILE = Path("/etc/cluster/site")
PROFILE = PROFILE_FILE.read_text().strip() if PROFILE_FILE.exists() else ""


def pytest_collection_modifyitems(config, items):
    """A test that is marked `site(NAME, ...)` is for those sites alone."""
    here = [item for item in items if item.path.parent == Path(__file__).parent]
    others = [item for item in here if (mark := item.get_closest_marker("site")) and PROFILE not in mark.args]
    items[:] = [item for item in items if item not in others]
    config.hook.pytest_deselected(items=others)
    for item in here:
        item.add_marker(pytest.mark.pulls)
    for item in here if not PROFILE else ():
        item.add_marker(pytest.mark.skip(reason="needs a kind of site: run ./cluster-test/cluster test --sites"))
