"""Schedules, against the Slurm in memory."""

import itertools
import os
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from gateway import Gateway, InputError
from tests.unit.model.machine import GOOD_LUCK, Luck
from tests.unit.model.schedule_machine import DAY, ScheduleMachine
from tests.unit.model.test_runs import User

HOUR = 3600
HOOK = {"webhook_secret": "hook"}


class Scheduler(User):
    def go_to(self, moment):
        self.slurm.advance(datetime.fromisoformat(moment).timestamp() - self.slurm.now())

    def save(self, cron="0 2 * * *", notify=None, command="true", **settings):
        schedule = {"cron": cron, "timezone": "Europe/Berlin", **settings}
        params = {"AT": "${{ schedule.date }} ${{ schedule.time }}"}
        self.write([{"name": "load", "command": command}], schedule=schedule, params=params, notify=notify)

    def add(self, *arguments, **settings):
        self.save(*arguments, **settings)
        return self.add_schedule("nightly.yaml", install=False)

    def catch_up(self):
        """Returns the slots of all runs so far, as their jobs see them."""
        while self.sync():
            self.finish()
        return [run.params["AT"] for run in reversed(self.runs(limit=None))]

    def states(self):
        return [slot.state for slot in self.list_schedules("nightly")[0].slots]


@pytest.fixture
def user(tmp_path):
    made = Scheduler(tmp_path)
    made.go_to("2040-03-23T12:00+01:00")  # The clocks go forward on the 25th, and back on the 28th of October.
    made.set_secret("hook", "https://example.org/hook")
    return made


@pytest.fixture
def bodies(monkeypatch):
    posted = []
    monkeypatch.setattr("gateway.alerts.webhook.post", lambda url, body: posted.append(body))
    return posted


def test_random_histories_run_each_night_once():
    limits = {"max_examples": 15, "stateful_step_count": 12, "deadline": None, "database": None}
    chosen = settings(phases=[Phase.generate], suppress_health_check=list(HealthCheck), **limits)
    run_state_machine_as_test(seed(1)(ScheduleMachine), settings=chosen)


def killed_and_pruned(kill_at):
    machine = ScheduleMachine()
    machine.nights_pass(1, Luck(kill_at, eager=True))
    machine.command(lambda gateway: gateway.list())
    machine.jobs_end(0)
    machine.prune()
    machine.sync(GOOD_LUCK)
    machine.teardown()
    return machine.process.killed_at.total()


def test_a_sync_that_is_killed_at_any_side_effect_runs_the_night_once_also_after_a_prune():
    assert len(list(itertools.takewhile(killed_and_pruned, itertools.count()))) > 10


def test_the_machine_catches_a_prune_that_frees_the_key(monkeypatch):
    monkeypatch.setattr("gateway.maintenance.prune.note_runs_of_all", lambda context: None)
    with pytest.raises(AssertionError, match=r"^Twice: "):
        list(itertools.takewhile(killed_and_pruned, itertools.count(12)))


def test_missed_slots_run_oldest_first_each_after_the_one_before(user):
    assert user.add().next_slot == datetime.fromisoformat("2040-03-24T02:00+01:00")
    user.slurm.advance(3 * DAY)
    assert [(each.due, each.overdue) for each in user.list_schedules()] == [(3, 3)]
    user.sync()
    user.sync()
    assert user.states() == ["queued", "due", "due"]
    user.finish(failing="load")
    assert user.catch_up() == ["2040-03-24 02:00", "2040-03-25 02:00", "2040-03-26 02:00"]
    assert (user.states(), user.runs()[0].key) == (["failed", "succeeded", "succeeded"], "nightly@2040-03-26T02:00")
    user.retry([user.runs()[-1].id])
    user.finish()
    user.prune(older_than=0)
    assert (user.runs(), user.states()) == ([], ["succeeded"] * 3)


@pytest.mark.parametrize("day", ["2040-03-25", "2040-10-28"])
def test_a_change_of_the_clocks_neither_drops_nor_doubles_a_slot(user, day):
    user.go_to(f"{day}T00:00+02:00")
    user.add("30 1-3 * * *")
    for _ in range(24):
        user.slurm.advance(HOUR / 3)
        user.finish()
    assert user.catch_up() == [f"{day} 0{hour}:30" for hour in (1, 2, 3)]


@pytest.mark.parametrize(
    ("missed", "hours", "states"),
    [
        ("latest", 72, ["skipped", "skipped", "succeeded"]),
        ("none", 72, ["skipped"] * 3),
        ("none", 61.5, ["skipped", "skipped", "succeeded"]),
    ],
)
def test_skipped_slots_are_on_record_and_can_be_backfilled(user, missed, hours, states):
    user.add(missed=missed)
    user.slurm.advance(hours * HOUR)
    user.catch_up()
    assert user.states() == states
    user.backfill("nightly", "2040-03-24", "2040-03-26")
    assert sorted(user.catch_up()) == [f"2040-03-{day} 02:00" for day in (24, 25, 26)]


@pytest.mark.parametrize(("start", "days"), [("2040-03-22", [22, 23, 24, 25]), ("2040-03-25", [25])])
def test_start_is_the_first_day(user, start, days):
    user.add("0 0 * * *", start=start)
    user.slurm.advance(2 * DAY)
    assert user.catch_up() == [f"2040-03-{day} 00:00" for day in days]


def test_an_edited_time_counts_from_then_on_and_adding_again_keeps_the_record(user):
    user.add()
    user.slurm.advance(DAY)
    user.save("0 3 * * *")
    assert user.catch_up() == ["2040-03-24 02:00"]
    user.add("0 4 * * *", start="2040-01-01")
    user.slurm.advance(DAY)
    assert user.catch_up() == ["2040-03-24 02:00", "2040-03-25 04:00"]


@pytest.mark.parametrize(("before", "after", "runs"), [(2, 20, "24 02"), (23, 2, "24 02"), (23, 20, "24 20")])
def test_a_daily_schedule_has_one_run_on_the_day_of_an_edit(user, before, after, runs):
    user.go_to("2040-03-23T23:30+01:00")
    user.add(f"0 {before} * * *")
    user.go_to("2040-03-24T12:00+01:00")
    user.save(f"0 {after} * * *")
    user.catch_up()
    user.go_to("2040-03-24T23:30+01:00")
    user.backfill("nightly", "2040-03-24", "2040-03-24")
    assert user.catch_up() == [f"2040-03-{runs}:00"]


def test_a_day_without_data_is_told_each_day_until_it_is_skipped(user, bodies):
    for day in (23, 25):
        Path(f"2040-03-{day}.csv").touch()
    job = {"name": "load", "matrix": {"F": {"glob": "${{ schedule.date }}.*"}}}
    user.write([job], schedule={"cron": "@daily", "timezone": "UTC"}, notify=HOOK | {"events": "late"})
    user.add_schedule("nightly.yaml", install=False)
    Path("nightly.yaml").write_text(Path("nightly.yaml").read_text().replace("secret: hook", "secret: hoko"))
    for _ in range(2):
        user.slurm.advance(DAY)
        assert user.catch_up() == user.catch_up() == []
    assert ["schedule skip nightly" in body["text"] for body in bodies] == [True, True]
    user.set_secret("hoko", "https://example.org/other")
    user.skip_slots("nightly")
    user.sync()
    assert user.states() == ["skipped", "queued"]


def test_the_slots_of_a_pause_are_missed_ones(user):
    user.add()
    for skip_missed in (False, True):
        user.pause_schedule("nightly")
        user.slurm.advance(DAY)
        assert user.sync() == []
        assert len(user.skip_slots("nightly") if skip_missed else ()) == skip_missed
        user.resume_schedule("nightly")
        user.catch_up()
    assert user.states() == ["succeeded", "skipped"]
    user.remove_schedule("nightly")
    with pytest.raises(InputError, match='There is no schedule "nightly"'):
        user.pause_schedule("nightly")


@pytest.mark.parametrize("text", ["jobs: [", "name: no-schedule\nimage: none\ncommand: x", None])
def test_an_invalid_file_is_one_alert_and_its_slot_stays_due(user, bodies, text):
    user.add(notify=HOOK | {"events": ["lost"]})
    Path("nightly.yaml").write_text(text) if text else Path("nightly.yaml").unlink()
    user.slurm.advance(DAY)
    assert (user.catch_up(), user.catch_up(), user.states()) == ([], [], ["due"])
    assert [(body["event"], body["schedule"]["slot"]) for body in bodies] == [("failed", "2040-03-24T02:00")]
    assert "nightly.yaml" in bodies[0]["text"]
    assert "nightly.yaml" in user.list_schedules()[0].problem
    user.save()
    assert (user.catch_up(), user.list_schedules()[0].problem) == (["2040-03-24 02:00"], None)


def test_late_slots_are_told_once_and_together(user, bodies, tmp_path, monkeypatch):
    (sendmail := tmp_path / "sendmail").write_text(f"#!/bin/sh\ncat >> {tmp_path}/mail\n")
    sendmail.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    user.add(notify=HOOK | {"events": ["late"], "email": "ops@example.org"}, late_after="6h")
    for moment, told in (("24T02:01", 0), ("24T07:59", 0), ("24T08:01", 1), ("24T09:00", 1), ("26T12:00", 2)):
        user.go_to(f"2040-03-{moment}+01:00")
        user.sync()
        assert [body["event"] for body in bodies] == ["late"] * told
    assert "2040-03-25T02:00 is more than 6h late. So are 1 more" in bodies[1]["text"]
    assert (tmp_path / "mail").read_text().count("To: ops@example.org") == 2


def test_a_backfill_that_waits_runs_its_days_in_turn(user, monkeypatch):
    def advance(seconds, really=user.slurm.advance):
        user.slurm.schedule()
        for job, task in user.slurm.running():
            user.slurm.finish(job, task, 3 if len(user.slurm.starts) == 2 else 0)
        really(seconds)

    user.add()
    monkeypatch.setattr(user.slurm, "advance", advance)
    for _ in range(2):
        slots = user.backfill("nightly", "2040-03-01", "2040-03-03", wait=True)
        assert [(slot.date[-2:], slot.state) for slot in slots] == [
            ("01", "succeeded"),
            ("02", "failed"),
            ("03", "succeeded"),
        ]
    assert (len(user.slurm.starts), len(user.list(search="2040-03-02"))) == (3, 1)
    user.slurm.advance(3 * DAY)
    user.sync(stay="4m")
    assert len(user.runs()) == 6


def test_a_name_belongs_to_one_file(user):
    user.add()
    Path("other.yaml").write_text(Path("nightly.yaml").read_text() + "name: nightly\n")
    with pytest.raises(InputError, match=r'"nightly" runs \S+nightly\.yaml'):
        user.add_schedule("other.yaml", install=False)
    Path("nightly.yaml").write_text(Path("nightly.yaml").read_text() + "name: renamed\n")
    with pytest.raises(InputError, match="schedule remove nightly"):
        user.add_schedule("nightly.yaml", install=False)
    Path("nightly.yaml").unlink()
    assert "cannot be read" in user.list_schedules()[0].problem
    assert user.add_schedule("other.yaml", install=False).file.endswith("other.yaml")


@pytest.mark.parametrize("waits", ["the schedule", "alerts", "load-"])
def test_what_waits_for_a_sync_that_never_comes_is_named(user, caplog, bodies, waits):
    if waits == "the schedule":
        user.add()
    else:
        user.slurm.submit_limit = 1
        user.submit(
            {"name": "first", "image": "none", "command": "true", "notify": HOOK if waits == "alerts" else None}
        )
        user.cancel("first") if waits == "alerts" else user.submit({"name": "load", "image": "none", "command": "true"})
    user.list()
    user.slurm.advance(HOUR)
    caplog.clear()
    user.list()
    assert f'"gateway sync" has never run, and {waits}' in caplog.text
    user.slurm.advance(HOUR)
    user.sync()
    caplog.clear()
    user.list()
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("schedule: 0 2 * *", "job.yaml:1: schedule.cron: .* does not have five fields"),
        ("schedule: 0 25 * * *", "bad hour"),
        ("schedule: 0 2 30 2 *", "bad day"),
        ("schedule: {cron: '@daily', timezone: Europe/Berlim}", 'Did you mean "Europe/Berlin"'),
        ("schedule: {cron: '@daily', timezone: ../x}", "is not a time zone"),
        ("schedule: {cron: '@daily', start: 31.1.2030}", "is not a date"),
        ("schedule: '@daily'\nparams: {A: '${{ schedule.day }}'}", r"job.yaml:2: params.A: .*schedule\.date"),
        ("params: {A: '${{ schedule.date }}'}", "The file has no schedule"),
    ],
)
def test_refusals(job_file, text, error):
    with pytest.raises(InputError, match=error):
        Gateway().validate(job_file(text))


def test_a_plain_submit_takes_the_latest_slot_and_has_no_key(user):
    user.save(command="echo ${{ schedule.date }}")
    (job,) = user.submit("nightly.yaml")
    assert (user.status(job).spec["command"], user.runs()[0].key) == ("echo 2040-03-23", None)
