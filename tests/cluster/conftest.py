import os
from pathlib import Path

import pytest

from tests.cluster.harness import Laptop, User


@pytest.fixture(autouse=True)
def _inside_the_cluster():
    if not os.environ.get("GATEWAY_TEST_CLUSTER"):
        pytest.skip("needs the test cluster: run ./cluster-test/cluster test")


@pytest.fixture
def new_user(request):
    users = []

    def make(*arguments, **options):
        users.append(user := User(*arguments, **options))
        user.warm = not request.node.get_closest_marker("core")
        user.gets_busybox = not request.node.get_closest_marker("pulls")
        return user

    yield make
    for user in users:
        user.cancel_everything()


@pytest.fixture
def alice(new_user):
    return new_user("alice")


@pytest.fixture
def bob(new_user):
    return new_user("bob")


@pytest.fixture
def laptop(alice):
    alice.keep_images()
    yield (made := Laptop(alice))
    made.cut()


@pytest.fixture
def memory_limits():
    if Path("/etc/cluster/cgroups").read_text().strip() == "none":
        pytest.skip("this machine gives the cluster no memory cgroup, so limits are not enforced")
