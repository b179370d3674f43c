"""Workers are told a name and an address at which other nodes can reach each of them."""

import pytest

from tests.unit.runtime.harness import lines


@pytest.mark.parametrize(
    ("known", "hosts", "addresses"),
    [
        pytest.param(
            "*n?) echo 127.0.1.1 STREAM $2; echo 10.0.0.${2#n} STREAM;;", "n1 n2", "10.0.0.1 10.0.0.2", id="name"
        ),
        pytest.param("*n?) echo 127.0.1.1 STREAM $2;;", "n1 n2", "10.9.9.1 10.9.9.2", id="name for loopback"),
        pytest.param("ahosts\\ n?) echo ::2 STREAM $2;;", "n1 n2", "10.9.9.1 10.9.9.2", id="name for IPv6"),
        pytest.param("", "10.9.9.1 10.9.9.2", "10.9.9.1 10.9.9.2", id="no such name"),
    ],
)
def test_a_node_is_found_by_its_name_or_else_by_slurms_address(cluster, known, hosts, addresses):
    cluster.wrap("getent", f"case $* in {known} *addr?) echo 10.9.9.${{2#addr}} STREAM;; *) exit 2;; esac; exit")
    cluster.wrap("sinfo", 'echo "addr${2#*=n}"; exit')
    job = cluster.submit('[ $RANK != 0 ] || printf "%s\\n" "$GATEWAY_HOSTS" "$GATEWAY_ADDRESSES" > seen', workers=2)
    assert (job.run(), lines("seen")) == (0, [hosts, addresses])
