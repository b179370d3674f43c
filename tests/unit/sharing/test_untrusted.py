import os
import time
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from gateway import Gateway
from gateway.cli.app import gateway as command
from gateway.errors import InputError, UnknownJobError
from gateway.reconcile.survey import Survey
from gateway.sharing.folder import ForeignFolder, read_job
from gateway.sharing.status import row_of
from gateway.slurm.commands import IDS_PER_CALL
from gateway.store.tables import JobRow
from tests.unit.sharing.conftest import JOB

SOUND = "sound-bbbbbbbb"
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can make another user's file")


def assert_skipped(publish):
    publish(SOUND)
    assert [job.id for job in Gateway().list(all_users=True)] == [SOUND]
    with pytest.raises(UnknownJobError):
        Gateway().status(JOB)


def printed(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False, color=True).output


@pytest.mark.parametrize(
    "changes",
    [
        {"format": 2},
        {"user": "someone-else"},
        {"id": SOUND},
        {"run_id": "../x"},
        {"parents": ["\x1b[2J"]},
        {"state": "splendid"},
        {"name": ["a"]},
        {"name": "\ud800"},
        {"workers": "1"},
        {"exit_code": 10**400},
        {"created_at": float("nan")},
        {"created_at": time.time() + 10**6},
        {"ended_at": 1e300},
        {"tasks": {"queued": -1}},
        {"slurm_ids": ["7 --help"]},
        {"resources": None},
        {"padding": "x" * 2**20},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_wrong_or_forged_field_is_skipped(publish, changes):
    publish(**changes)
    assert_skipped(publish)


@pytest.mark.parametrize("content", [b"", b"[]", b"{", b"\xff\x00", b'{"a":' * 100_000], ids=lambda data: data[:6])
def test_a_broken_file_is_skipped(publish, content):
    (publish() / "status.json").write_bytes(content)
    assert_skipped(publish)


@pytest.mark.parametrize("kind", ["fifo", "folder", "link", "linked folder", pytest.param("foreign", marks=as_root)])
def test_only_the_owners_regular_file_counts(publish, tmp_path, kind):
    status, away = publish() / "status.json", tmp_path / "away"
    if kind == "foreign":
        os.chown(status, 12345, -1)
    else:
        place = status.parent if kind == "linked folder" else status
        place.rename(away)
        {"fifo": os.mkfifo, "folder": os.mkdir}.get(kind, lambda path: path.symlink_to(away))(place)
    assert_skipped(publish)


def test_logs_lead_nowhere_else(publish, tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "1.0.out").write_text("private\n")
    folder = publish(tasks={"succeeded": 2}, last_task=1, state="succeeded")
    (task := folder / "tasks/0").mkdir(parents=True)
    (folder / "tasks/1").symlink_to(private)
    (task / "1.0.out").symlink_to(private / "1.0.out")
    os.mkfifo(task / "1.0.err")
    (task / "1.1.out").write_text("public\n")
    assert "".join(Gateway().logs(JOB)) == "[task 0] public\n"
    assert "".join(Gateway().logs(JOB, task=1, tail=1, follow=True)) == ""


@as_root
def test_a_hard_link_to_anothers_file_is_not_read(tmp_path):
    (tmp_path / "mine").write_text("private")
    (folder := tmp_path / "theirs").mkdir()
    os.chown(folder, 12345, -1)
    os.link(tmp_path / "mine", folder / "1.0.out")
    assert ForeignFolder(folder, 12345).names() == ["1.0.out"]
    assert ForeignFolder(folder, 12345).open("1.0.out") is None


def test_no_path_in_or_beside_a_record_is_opened(publish, tmp_path):
    folder = publish(folder=str(tmp_path), log_dir=str(tmp_path))
    (tmp_path / "1.0.out").write_text("private\n")
    for place in (folder, tmp_path, tmp_path / "work"):
        os.mkfifo(place / "samples.0")
    os.mkfifo(folder / "record")
    assert "queued (stale)" in printed("status", JOB)
    assert "private" not in printed("logs", JOB)


def test_text_stays_text(publish):
    evil = "a\x1b]0;title\x07\x9b2J"
    folder = publish(name=f"{evil}\nforged row\u202e", message=evil, queue=evil, nodes=[evil], cluster=evil)
    (folder / "record").write_text("@ 5 1 ended reason=exit_code exit=1\n")
    (folder / "1.0.out").write_text(f"{evil} é\n")
    shown = printed("list", "--all-users"), printed("status", JOB), printed("logs", JOB)
    assert not set("".join(shown)) & set("\x1b\x07\x9b\u202e")
    assert len(shown[0].splitlines()) == 2
    assert shown[2] == "a]0;title2J é\n"
    assert shown[1].split()[-1] == "é"


def test_a_hostile_record_costs_nothing(publish):
    lines = ("5 1 started nodes=n[1-999999][1-999999]", "5 99999 started", "999999999999 1 ended exit=0")
    (publish() / "record").write_text("".join(f"@ {line}\n" for line in lines))
    job = Gateway().status(JOB)
    assert (job.state, job.stale, job.nodes, len(job.attempts)) == ("starting", True, [], 1)


def test_a_copied_suffix_is_not_guessed_at(publish):
    publish()
    publish("other-aaaaaaaa")
    with pytest.raises(InputError, match=f"2 public jobs end in .*other-aaaaaaaa .*{JOB}"):
        Gateway().status("aaaaaaaa")


def test_a_huge_sweep_costs_nothing(publish):
    folder = publish(tasks={"queued": 10**15}, last_task=10**15, slurm_ids=[7] * 10**5, first_tasks=[0] * 10**5)
    assert Gateway().status(JOB).stale
    assert "".join(Gateway().logs(JOB, task=10**15)) == ""
    row = row_of(read_job(folder).status)
    assert len(row.claims) == len(row.arrays) == 10_000


def test_one_owner_cannot_crowd_another_out_of_accounting():
    slurm = Mock(**{"jobs_of.return_value": {}, "accounting_by_user.return_value": {}})
    greedy = JobRow(id=JOB, user="mallory", claims=[str(number) for number in range(100, 100 + 2 * IDS_PER_CALL)])
    Survey().ask_about_others(slurm, [greedy, JobRow(id=SOUND, user="alice", claims=["7"])], {JOB: 1, SOUND: 2})
    (asked,) = slurm.accounting_by_user.call_args.args
    assert ("7" in asked, len(asked)) == (True, IDS_PER_CALL)
