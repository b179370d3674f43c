"""A nightly schedule under kills, outages, pauses, backfills and prunes. Slurm's books say which nights have run."""

import shutil
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.unit.model.machine import GOOD_LUCK, GatewayMachine, lucks, name_of
from tests.unit.model.process import Process
from tests.unit.model.slurm import LANDING_DELAY, MemorySlurm

DAY = 86400
FILE = """
name: nightly
schedule: {cron: 0 0 * * *, timezone: UTC}
jobs: [{name: "n${{ schedule.date }}", image: none, command: "true"}]
"""


class ScheduleMachine(RuleBasedStateMachine):
    command = GatewayMachine.command

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="gateway-model-"))
        (self.root / "site.yaml").touch()
        self.slurm = MemorySlurm()
        self.process = Process(self.root, self.slurm)
        self.file = self.root / "nightly.yaml"
        self.file.write_text(FILE)
        self.first_day, self.promised, self.asked = self.today(), set(), set()
        self.process.run(lambda gateway: gateway.add_schedule(self.file, install=False))

    def today(self):
        return datetime.fromtimestamp(self.slurm.now(), UTC).date()

    @initialize(nights=st.sampled_from([1, 3]), luck=lucks(32))
    def begin(self, nights, luck):
        self.nights_pass(nights, luck)

    @rule(nights=st.sampled_from([1, 1, 3]), luck=lucks(32))
    def nights_pass(self, nights, luck):
        self.slurm.advance(nights * DAY)
        self.sync(luck)

    @rule(luck=lucks(32))
    def sync(self, luck):
        self.command(lambda gateway: gateway.sync(), luck)

    @rule(exit_code=st.sampled_from([0, 3]))
    def jobs_end(self, exit_code):
        self.slurm.schedule()
        for job, task in self.slurm.running():
            self.slurm.finish(job, task, exit_code)
        self.slurm.advance(LANDING_DELAY)

    @rule(paused=st.booleans(), luck=lucks(4))
    def pause_or_resume(self, paused, luck):
        self.command(lambda gateway: (gateway.pause_schedule if paused else gateway.resume_schedule)("nightly"), luck)

    @rule(back=st.sampled_from([1, 2, 5]), luck=lucks(32))
    def backfill(self, back, luck):
        days = [self.today() - timedelta(days=back), self.today() - timedelta(days=back - 1)]
        self.asked.update(days)
        if self.command(lambda gateway: gateway.backfill("nightly", *days), luck):
            self.promised.update(days)

    @rule()
    def prune(self):
        self.command(lambda gateway: gateway.prune(older_than=0))

    @rule()
    def lose_the_database(self):
        (self.root / "state/gateway.db").unlink(missing_ok=True)

    @rule(text=st.sampled_from([FILE, FILE + "# edited", FILE + "oops: 1", "["]))
    def edit(self, text):
        self.file.write_text(text)

    @invariant()
    def each_night_starts_at_most_once_and_alone(self):
        counts = Counter(name_of(start.job_id) for start in self.slurm.starts)
        assert max(counts.values(), default=0) <= 1, f"Twice: {counts.most_common(1)} started."
        for earlier, later in pairwise(self.slurm.starts):
            assert earlier.ended, f"Wrong: {later} ran beside {earlier}."
            assert earlier.ended <= later.began, f"Wrong: {later} ran beside {earlier}."

    def check_the_end(self):
        self.edit(FILE)
        self.pause_or_resume(False, GOOD_LUCK)
        for _ in range(60):
            self.jobs_end(0)
            active = self.command(lambda gateway: gateway.sync())
            (found,) = self.command(lambda gateway: gateway.list_schedules("nightly"))
            if not (active or found.due):
                break
        self.each_night_starts_at_most_once_and_alone()
        nights = {self.first_day + timedelta(days=each + 1) for each in range((self.today() - self.first_day).days)}
        ran = {name_of(start.job_id)[1:]: start.state for start in self.slurm.starts}
        # Slurm may reject a run that a killed command has left. That one has failed, and says so.
        rejected = {name_of(name)[1:]: "failed" for name in [*self.slurm.rejected, *self.slurm.given_up]}
        reported = {slot.date: slot.state for slot in found.slots}
        assert reported == rejected | ran, f"Wrong: {reported} is reported, and {ran} ran."
        assert set(map(str, nights | self.promised)) <= reported.keys(), f"Lost: only {reported} have run."
        assert reported.keys() <= set(map(str, nights | self.asked)), f"Wrong: nobody asked for all of {reported}."

    def teardown(self):
        try:
            if sys.exception() is None:
                self.check_the_end()
        finally:
            shutil.rmtree(self.root)
