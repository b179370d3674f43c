import pytest

from gateway import Gateway, InputError
from gateway.errors import GatewayError
from gateway.front_end.clusters import add_cluster
from gateway.front_end.gateway import FrontEndGateway
from gateway.remote.calls import Call, ChannelPool
from gateway.remote.client import Remote
from gateway.remote.ssh import Connection
from gateway.remote.wire import PROTOCOL
from gateway.site.clusters import SshCluster

TWO = "clusters: {lumi: {ssh: lumi.example.org}, leo: leo.example.org}\n"


@pytest.fixture
def _no_ssh(monkeypatch):
    monkeypatch.setattr(Remote, "call", lambda remote, operation, arguments: remote.name)
    monkeypatch.setattr("gateway.remote.routing.search_path", lambda: "/nowhere")


@pytest.mark.usefixtures("_no_ssh")
def test_the_strongest_choice_holds(personal_file, job_file, monkeypatch):
    personal_file.write_text(TWO)
    with pytest.raises(InputError, match="Name a cluster"):
        Gateway().list()
    personal_file.write_text(f"{TWO}cluster: lumi")
    assert Gateway().submit(job_file()) == "lumi"
    monkeypatch.setenv("GATEWAY_CLUSTER", "leo")
    assert (Gateway().list(), Gateway().submit(job_file("cluster: lumi"))) == ("leo", "lumi")
    assert Gateway(cluster="leo").submit("job.yaml") == "leo"
    assert Gateway(cluster="local").validate("job.yaml")[0].cluster == "local"
    with pytest.raises(InputError, match='Did you mean "lumi"'):
        Gateway(cluster="lumo").list()
    with pytest.raises(InputError, match="Split the file"):
        Gateway().submit({"jobs": [{"name": "a"}, {"name": "b", "cluster": "lumi"}]})


@pytest.mark.parametrize(
    ("entry", "start"),
    [
        ("a: {ssh: -oProxyCommand=x}", "clusters.a.ssh: cannot be"),
        ("a: {ssh: h, gateway: 'x; y'}", "clusters.a.gateway: cannot be"),
        ("a: {ssh: h, gatway: x}", 'clusters.a.gatway: is not a setting of a cluster. Did you mean "gateway"'),
        ("a:", "clusters.a: needs the host"),
        ("local: h", "clusters.local: cannot name"),
        ("- a", "clusters: must be a mapping"),
    ],
)
def test_a_bad_entry_is_refused_by_line(personal_file, entry, start):
    personal_file.write_text(f"clusters:\n  {entry}")
    with pytest.raises(InputError, match=rf"config\.yaml:[12]: {start}"):
        Gateway()


@pytest.mark.parametrize(
    ("protocol", "version", "which"),
    [(1, "0.1.0", "that one"), (99, "9", "this one"), (PROTOCOL, "0.0.9", "that one"), (PROTOCOL, "10.0", "this one")],
)
def test_another_version_says_which_end_to_upgrade(monkeypatch, protocol, version, which):
    greeting = f'\\036gateway\\037{{"protocol": {protocol}, "version": "{version}"}}\\n'
    monkeypatch.setattr(Connection, "open", lambda connection: None)
    monkeypatch.setattr(Connection, "command", lambda connection, *options, far: ["printf", greeting])
    with pytest.raises(GatewayError, match=f"Upgrade {which}"):
        add_cluster("other", "example.org", None, as_default=False)


def test_a_refused_login_is_not_tried_again(monkeypatch):
    pool = ChannelPool(SshCluster("other", "other.invalid", "gateway"))
    pool._has_answered = True
    failures = iter(["Connection timed out.", "Permission denied (publickey)."])

    def fail(connection):
        raise connection.unreachable(next(failures))

    monkeypatch.setattr(Connection, "open", fail)
    with pytest.raises(GatewayError, match="other is unreachable: Permission denied"):
        pool.ask(Call("list", {}))


def test_a_job_takes_the_queues_of_its_cluster(site_file, spec_of):
    site_file.write_text("queues: {a: {defaults: {cpu: 2}}, b: {cluster: far, defaults: {cpu: 3}}}\ndefault_queue: a")
    assert [spec_of(text).resources.cpu for text in ("", "queue: b", "cluster: far", "cluster: third")] == [
        2,
        3,
        3,
        None,
    ]


def test_the_command_line_gets_a_far_end_only_for_a_cluster_behind_ssh(personal_file):
    assert FrontEndGateway().remote() is None
    personal_file.write_text(f"{TWO}cluster: lumi")
    assert [FrontEndGateway(cluster=name).remote().name for name in (None, "leo")] == ["lumi", "leo"]
    assert FrontEndGateway(cluster="local").remote() is None
