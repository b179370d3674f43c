import pytest

from gateway.remote.ssh import Connection
from gateway.site.clusters import SshCluster


@pytest.mark.parametrize(("proxy", "has_timeout"), [({}, True), ({"proxyjump": "gate"}, False)])
def test_no_clock_runs_while_a_jump_host_may_ask_for_a_code(proxy, has_timeout):
    connection = Connection(SshCluster("far", "login", "gateway"))
    connection._program = "ssh"
    connection._users_settings = {"connecttimeout": "none", "controlpath": "none", **proxy}
    assert ("-oconnecttimeout=15" in connection.command()) == has_timeout
