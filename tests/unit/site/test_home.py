"""The gateway's folder has to be the user's own."""

import os

import pytest

from gateway import Gateway, InputError
from gateway.cli.options import complete_jobs


def become(monkeypatch, uid):
    monkeypatch.setattr(os, "geteuid", lambda: uid)


def test_a_home_of_another_user_is_refused_also_behind_a_link(tmp_path, monkeypatch):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "state").symlink_to("theirs")
    monkeypatch.setattr("gateway.store.completion.ids_starting_with", lambda *_: ["a-job"])
    assert complete_jobs(None, None, "") == ["a-job"]
    become(monkeypatch, os.getuid() + 1)
    with pytest.raises(InputError, match=r"state belongs to .* set GATEWAY_HOME to a folder of your own"):
        Gateway()
    assert complete_jobs(None, None, "") == []


def test_a_user_may_start_a_home_in_a_folder_that_a_colleague_shares(monkeypatch):
    become(monkeypatch, os.getuid() + 1)
    assert Gateway().validate({"name": "a", "image": "busybox"})[0].name == "a"
