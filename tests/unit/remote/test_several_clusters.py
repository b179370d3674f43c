"""Calls about jobs on two clusters, with a stand-in for each far end."""

import time
from types import SimpleNamespace

import pytest

from gateway import Executor, Gateway, GatewayError, WaitTimeoutError
from gateway.errors import ClusterUnreachableError
from gateway.remote.calls import ChannelPool
from gateway.remote.routing import Whereabouts

ON_LUMI, ON_LEO = "a-k3f9x2qd", "b-m4g8y3re"


@pytest.fixture
def far_ends(personal_file, tmp_path, monkeypatch):
    """Notes each call, and lets `answer` reply to it."""
    personal_file.write_text("clusters: {lumi: lumi.invalid, leo: leo.invalid}\ncluster: lumi")
    Whereabouts(tmp_path / "state").note([ON_LUMI], "lumi")
    Whereabouts(tmp_path / "state").note([ON_LEO], "leo")
    ends = SimpleNamespace(calls=[], answer=lambda cluster, call: [])

    def ask(pool, call):
        call.before_try()
        ends.calls.append((pool.connection.cluster.name, call.method, dict(call.arguments)))
        return ends.answer(pool.connection.cluster.name, call)

    monkeypatch.setattr(ChannelPool, "ask", ask)
    return ends


def refuse_on_leo(*methods):
    def answer(cluster, call):
        if cluster == "leo" and (call.method in methods or not methods):
            raise GatewayError("It is running.")
        return []

    return answer


@pytest.mark.parametrize("method", ["remove", "retry"])
def test_nothing_is_done_if_one_cluster_refuses(far_ends, method):
    far_ends.answer = refuse_on_leo()
    with pytest.raises(GatewayError, match="It is running"):
        getattr(Gateway(), method)([ON_LUMI, ON_LEO])
    assert [name for _, name, _ in far_ends.calls if name.lstrip("_") == method] == []


def test_a_remove_that_fails_after_its_checks_says_how_far_it_got(far_ends, caplog):
    far_ends.answer = refuse_on_leo("remove")
    with pytest.raises(GatewayError, match="It is running"):
        Gateway().remove([ON_LUMI, ON_LEO])
    assert caplog.messages == ['"remove" is done on lumi, and has stopped on leo.']


@pytest.mark.parametrize(("spent", "left"), [(40, 20), (61, 0)])
def test_the_clusters_share_one_timeout(far_ends, monkeypatch, spent, left):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def answer(cluster, call):
        if call.method == "wait" and cluster == "leo":
            raise WaitTimeoutError("1 job still active.")
        clock[0] += spent * (call.method == "wait")
        return []

    far_ends.answer = answer
    with pytest.raises(WaitTimeoutError, match="Jobs on leo are still active after 1m"):
        Gateway().wait([ON_LUMI, ON_LEO], timeout="1m")
    assert [given["timeout"] for _, name, given in far_ends.calls if name == "wait"] == ["1m", left]


def test_only_the_argument_that_names_jobs_is_taken_for_jobs(far_ends):
    Gateway().doctor(run=False)
    assert far_ends.calls == [("lumi", "doctor", {"run": False})]


def test_an_iterator_inside_the_overrides_arrives_whole(far_ends):
    Gateway().submit({"name": "a", "image": "b", "base": "none"}, overrides={"matrix": {"N": iter([1, 2])}})
    *_, given = far_ends.calls[-1]
    assert list(given["overrides"]["matrix"]["N"]) == [1, 2]


def test_an_unanswered_request_is_repeated_only_by_one_with_the_same_files(far_ends):
    def drop(cluster, call):
        raise ClusterUnreachableError("The connection dropped.")

    far_ends.answer = drop
    executor = Executor(base="none")
    for argument in (1, 2, 1):
        with pytest.raises(ClusterUnreachableError):
            executor.submit(abs, argument)
    first, other, repeat = (given["key"] for _, _, given in far_ends.calls)
    assert first == repeat != other
    assert not any("environment" in given["source"].files for _, _, given in far_ends.calls)
