"""A user, the gateway and a Slurm in memory, as a Hypothesis state machine. Slurm's books say what really happened."""

import shutil
import sys
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RULE_MARKER,
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from gateway import GatewayError, InputError
from gateway.errors import StorageError, UnknownJobError
from gateway.slurm.sbatch import Accepted, Request
from tests.unit.model.process import Killed, Process
from tests.unit.model.slurm import LANDING_DELAY, MAX_ARRAY_SIZE, MIN_JOB_AGE, Fault, MemorySlurm

SWEEP = {"matrix": {"N": list(range(MAX_ARRAY_SIZE + 1))}}
PACKED = SWEEP | {"pack": True, "max_parallel": 2}
WIDE = {"matrix": {"N": list(range(7))}, "pack": True}
# Each job's fields, where `when` is the end that it needs of the job before it.
SHAPES = {
    "job": [{}],
    "chain": [{}, {"when": "succeeded"}, {"when": "ended"}],
    "fallback": [{}, {"when": "unsuccessful"}],
    "sweep": [SWEEP],
    "sweep in turns": [SWEEP | {"max_parallel": 1}],
    "sweep in a chain": [{}, SWEEP | {"when": "succeeded"}, {"when": "succeeded"}],
    "packed sweep": [PACKED],
    "packed sweep in a chain": [{}, PACKED | {"when": "succeeded"}, {"when": "succeeded"}],
    "wide packed sweep": [WIDE],
    "wide packed sweep in a chain": [WIDE | {"max_parallel": 3}, {"when": "succeeded"}, {"when": "ended"}],
    "child of an earlier run": [{"when": "succeeded"}],
}
ENDS_THAT_SATISFY = {
    "succeeded": {"succeeded"},
    "unsuccessful": {"failed", "cancelled"},
    "ended": {"succeeded", "failed", "cancelled"},
}
REPEAT_WINDOW = 3600


@dataclass(frozen=True)
class Luck:
    """What befalls one command."""

    kill_at: int | None = None
    faults: tuple[Fault, ...] = ()
    down_after: int | None = None
    eager: bool = False


GOOD_LUCK = Luck()


def lucks(side_effects):
    return st.builds(
        Luck,
        st.none() | st.sampled_from(range(side_effects)),
        st.lists(st.sampled_from([Fault.NONE, *Fault, Fault.LATE]), max_size=3).map(tuple),
        st.sampled_from([None] * 12 + list(range(6))),
        st.booleans(),
    )


SUBMITS = {"shape": st.sampled_from(list(SHAPES)), "with_key": st.booleans(), "luck": lucks(32)}
# Counts back from the newest job or request, and wraps round.
PICKS = st.sampled_from(range(6))
# How a task in a slot ends. With the last two its runner has died.
ENDS_IN_A_SLOT = st.sampled_from([(0, "exit_code"), (3, "exit_code"), (139, "exit_code"), (137, "out_of_memory")])


@dataclass
class Submission:
    """What the user asked for once, however often they repeat it."""

    name: str
    file: Path
    key: str | None
    made_at: float
    needs_answer: bool = True
    """No command has told the user what became of it."""
    disturbed: bool = False
    """A job of it may have ended without Slurm, after which a repeat without a key is a new request."""
    retries: int = 0
    ids: set[str] = field(default_factory=set)


def name_of(job_id):
    return job_id.rpartition("-")[0]


class GatewayMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="gateway-model-"))
        (self.root / "site.yaml").touch()
        self.slurm = MemorySlurm()
        self.process = Process(self.root, self.slurm)
        self.submissions: dict[str, Submission] = {}
        """By the name of each of their jobs, until they are pruned."""
        self.everything: dict[str, Submission] = {}
        self.needs: dict[str, str] = {}
        self.promised: set[str] = set()
        """The ids that a command has given the user."""
        self.pruned = {}
        self.cancels_tried, self.holds_tried = set(), set()
        self.stopped: dict[str, dict[str, float]] = {"cancelled": {}, "held": {}}
        """When a command confirmed the cancel or the hold of a job id."""
        self.other_jobs = []

    @initialize(
        submit_limit=st.sampled_from([None, None, 1, 2, 3, 4]),
        keeps_accounts=st.booleans(),
        slots=st.sampled_from([2, 3, 1]),
        tasks_per_claim=st.sampled_from([2, 3, 1]),
        **SUBMITS,
    )
    def begin(self, submit_limit, keeps_accounts, slots, tasks_per_claim, shape, with_key, luck):
        self.slurm.submit_limit, self.slurm.keeps_accounts = submit_limit, keeps_accounts
        self.slurm.slots, self.slurm.tasks_per_claim = slots, tasks_per_claim
        self.submit(shape, with_key, luck)

    def command(self, action, luck=GOOD_LUCK):
        """None if it was killed, or ended with an error."""
        self.slurm.faults, self.slurm.answers_left = deque(luck.faults), luck.down_after
        try:
            return self.process.run(action, kill_at=luck.kill_at, eager=luck.eager)
        except StorageError:
            raise
        except (Killed, GatewayError):
            return None
        finally:
            self.slurm.faults, self.slurm.answers_left = deque(), None

    def pick(self, number):
        """A job's name. With nothing submitted, there is a first job."""
        if not self.submissions:
            self.submit("job", False, GOOD_LUCK)
        return list(self.submissions)[-1 - number % len(self.submissions)]

    # The user.

    @rule(**SUBMITS)
    def submit(self, shape, with_key, luck):
        parent = self.pick(0) if "when" in SHAPES[shape][0] else None
        name = f"r{len(self.everything)}"
        submission = Submission(name, self.root / f"{name}.yaml", name if with_key else None, self.slurm.now())
        submission.disturbed = parent is not None
        jobs = []
        for letter, fields in zip("abc", SHAPES[shape], strict=False):
            job = {"name": name + letter, "image": "none", "command": "true", **fields}
            if when := job.pop("when", None):
                job["depends_on"], self.needs[job["name"]] = [{"job": parent, "when": when}], when
            jobs.append(job)
            parent = job["name"]
            self.submissions[parent] = self.everything[parent] = submission
        submission.file.write_text(yaml.safe_dump({"name": name, "jobs": jobs}))
        self.send(submission, luck)

    def send(self, submission, luck):
        def submit(gateway):
            try:
                return gateway.submit(submission.file, key=submission.key)
            except InputError:
                assert submission.disturbed or self.was_rejected(submission), "A sound request was refused."
                raise

        if (jobs := self.command(submit, luck)) is None:
            return
        ids = {job.id for job in jobs}
        if submission.ids and not (submission.retries or self.was_rejected(submission)):
            assert ids == submission.ids, "Twice: a repeat made new jobs."
        submission.ids, submission.needs_answer = ids, any(job.reason == "unconfirmed" for job in jobs)
        self.promised |= ids

    def was_rejected(self, submission):
        return any(
            self.everything[name_of(name)] is submission for name in [*self.slurm.rejected, *self.slurm.given_up]
        )

    @rule(which=PICKS, luck=lucks(16))
    def repeat(self, which, luck):
        """Only where the manual promises that it is safe."""
        submission = self.submissions[self.pick(which)]
        begun = any(self.everything[name_of(start.job_id)] is submission and start.ended for start in self.slurm.starts)
        active = not (begun or submission.disturbed or self.was_rejected(submission))
        recent = self.slurm.now() - submission.made_at < REPEAT_WINDOW - 60
        if submission.key or (submission.needs_answer and active and recent):
            self.send(submission, luck)

    @rule(which=PICKS, luck=lucks(10))
    def cancel(self, which, luck):
        name = self.pick(which)
        self.cancels_tried.add(name)
        self.submissions[name].disturbed = True
        if job := self.command(lambda gateway: gateway.cancel(name), luck):
            self.stopped["cancelled"].setdefault(job.id, self.slurm.now())

    @rule(which=PICKS)
    def cancel_with_no_inode_left(self, which):
        name = self.pick(which)
        self.cancels_tried.add(name)
        self.submissions[name].disturbed = True
        # A job that has no folder yet has nothing to mark, and to an older database two tries may both seem active.
        with suppress(InputError, UnknownJobError, StorageError):
            job = self.process.run(lambda gateway: gateway.cancel(name), full=True)
            self.stopped["cancelled"].setdefault(job.id, self.slurm.now())

    @rule()
    def back_up_or_put_back_the_database(self):
        database, backup = self.root / "state/gateway.db", self.root / "backup"
        if backup.exists():
            backup.replace(database)
            self.allow_for_a_changed_database()
        elif database.exists():
            shutil.copy(database, backup)

    @rule()
    def lose_the_database(self):
        (self.root / "state/gateway.db").unlink(missing_ok=True)
        self.allow_for_a_changed_database()

    def allow_for_a_changed_database(self):
        """A repeat without a key is then a new request, and a job that was still held waits for its user."""
        self.stopped["held"].clear()
        self.holds_tried |= self.submissions.keys()
        for submission in self.submissions.values():
            submission.disturbed = True

    @rule(which=PICKS, luck=lucks(8))
    def hold(self, which, luck):
        name = self.pick(which)
        self.holds_tried.add(name)
        if job := self.command(lambda gateway: gateway.hold(name), luck):
            self.stopped["held"].setdefault(job.id, self.slurm.now())

    @rule(which=PICKS, luck=lucks(8))
    def release(self, which, luck):
        name = self.pick(which)
        self.stopped["held"] = {key: since for key, since in self.stopped["held"].items() if name_of(key) != name}
        self.command(lambda gateway: gateway.release(name), luck)

    @rule(which=PICKS, luck=lucks(32))
    def retry(self, which, luck):
        name = self.pick(which)
        self.submissions[name].retries += 1
        self.submissions[name].disturbed = True
        self.promised |= {job.id for job in self.command(lambda gateway: gateway.retry(name), luck) or ()}

    @rule(luck=lucks(12))
    def sync(self, luck):
        self.command(lambda gateway: gateway.sync(), luck)

    @rule(luck=lucks(16))
    def prune(self, luck):
        before = self.report()
        if (said := self.command(lambda gateway: gateway.prune(older_than=0), luck)) is None:
            # Half a prune leaves jobs without their folders, which other commands do not expect.
            self.process.run(lambda gateway: gateway.prune(older_than=0))
        listed = self.process.run(lambda gateway: gateway.list(limit=None))
        gone = before.keys() - {job.id for job in listed}
        assert said is None or gone == {job.id for job in said}, f"Lost: prune named {said}, and {gone} are gone."
        self.pruned |= {job_id: before[job_id] for job_id in gone}
        removed, left = [before[job_id][0] for job_id in gone], {job.name for job in listed}
        for name in {job.name for job in removed}:
            assert name not in left or self.was_rejected(self.everything[name]), "Lost: half a run was pruned."
            self.submissions.pop(name, None)

    @rule(after=st.sampled_from([LANDING_DELAY, 0]))
    def release_every_copy_by_hand(self, after):
        """`scontrol release`, also of spare copies and of those that the gateway has not committed to."""
        self.slurm.advance(after)
        self.stopped["held"].clear()
        self.slurm.release([job.slurm_id for job in self.slurm.queue.values() if job.folder and job.active])
        self.slurm.schedule()

    @rule(held=st.booleans())
    def sbatch_with_a_reused_id(self, held):
        """A job of the user's own, which the gateway must leave alone."""
        self.slurm.advance(MIN_JOB_AGE)
        self.slurm.reuse_ids()
        (answer,) = self.slurm.submit_held([Request("other", self.root / "site.yaml")])
        if isinstance(answer, Accepted):
            if not held:
                self.slurm.release([answer.slurm_id])
            self.other_jobs.append((self.slurm.queue[answer.slurm_id], held))

    # The cluster.

    @rule(
        exit_codes=st.lists(st.sampled_from([0, 0, 3]), max_size=4),
        seconds=st.sampled_from([1, LANDING_DELAY, MIN_JOB_AGE, 1000]),
    )
    def time_passes(self, exit_codes, seconds):
        self.slurm.schedule()
        running = [(job, task) for job, task in self.slurm.running() if job.folder]
        for (job, task), exit_code in zip(running, exit_codes, strict=False):
            self.slurm.finish(job, task, exit_code)
        self.slurm.advance(seconds)
        self.slurm.schedule()

    @rule(finishes=st.lists(st.booleans(), min_size=1, max_size=3))
    def preempt(self, finishes):
        self.slurm.schedule()
        running = [(job, task) for job, task in self.slurm.running() if job.folder]
        for (job, task), finish in zip(running, finishes, strict=False):
            self.slurm.preempt(job, task, finishes=finish)

    def packers(self):
        self.slurm.schedule()
        return [(job, task) for job, task in self.slurm.running() if job.is_packed]

    @rule(ends=st.lists(st.tuples(PICKS, ENDS_IN_A_SLOT), min_size=1, max_size=4))
    def tasks_end_in_any_slots(self, ends):
        for which, end in ends:
            if slots := [(job, task, slot) for job, task in self.packers() for slot in task.packer.busy]:
                self.slurm.finish_in_slot(*slots[which % len(slots)], *end)

    @rule(which=PICKS)
    def a_packer_loses_its_node(self, which):
        if packers := self.packers():
            self.slurm.lose_node(packers[which % len(packers)][1])

    # What must hold.

    @invariant()
    def check(self):
        self.started_at_most_once()
        self.nothing_starts_once_cancelled_or_held()
        self.other_jobs_are_left_alone()

    def started_at_most_once(self):
        by_id = Counter((start.job_id, start.task) for start in self.slurm.starts)
        assert max(by_id.values(), default=0) <= 1, f"Twice: {by_id.most_common(1)} started."
        by_name = defaultdict(list)
        for start in self.slurm.starts:
            by_name[name_of(start.job_id), start.task].append(start)
        for (name, _), (*earlier, last) in by_name.items():
            assert len(earlier) <= self.everything[name].retries, f"Twice: {earlier} and {last}, with no retry."
            ends = ("failed", "cancelled", "succeeded") if self.may_be_outdated(name) else ("failed", "cancelled")
            over = all(each.state in ends and each.ended < last.began for each in earlier)
            assert over, f"Twice: {last} retries {earlier}."

    def nothing_starts_once_cancelled_or_held(self):
        for wish, since in self.stopped.items():
            late = [start for start in self.slurm.starts if start.began > since.get(start.job_id, start.began)]
            assert not late, f"Wrong: {late} started although {wish}."

    def other_jobs_are_left_alone(self):
        for job, held in self.other_jobs:
            assert (job.active, job.tasks[0].held) == (True, held), f"Wrong: the gateway changed {job}."

    def report(self):
        """By id: each job in full, with its tasks."""

        def read(gateway):
            jobs = gateway.status([job.id for job in gateway.list(limit=None)])
            return {job.id: (job, gateway.tasks(job.id) if job.tasks else []) for job in jobs}

        return self.process.run(read)

    def drain(self):
        """The user ends their holds and their other jobs. Then only cron's `sync` runs, until nothing is active."""
        self.slurm.cancel([job.slurm_id for job, _ in self.other_jobs])
        self.stopped["held"].clear()
        self.other_jobs.clear()
        self.slurm.advance(LANDING_DELAY)
        for _ in range(10 + 3 * len(self.everything)):
            active = self.process.run(lambda gateway: gateway.sync())
            if not (active or any(job.active for job in self.slurm.queue.values())):
                return
            if held := [job.id for job in active if job.name in self.holds_tried]:
                # Refused if `sync` has just carried out a cancel, whose result the next look shows.
                self.command(lambda gateway, held=held: gateway.release(held))
            self.slurm.schedule()
            while running := self.slurm.running():
                self.slurm.finish(*running[0], 0)
                self.slurm.schedule()
            self.slurm.advance(LANDING_DELAY)
        left = [job for job in self.slurm.queue.values() if job.active]
        raise AssertionError(f"Lost: {[(job.id, job.reason, job.message) for job in active]} never end. Slurm: {left}")

    def check_the_end(self):
        self.check()
        self.drain()
        self.check()
        reported = self.pruned | self.report()
        starts = {(start.job_id, start.task): start for start in self.slurm.starts}
        missing = (self.promised | {job_id for job_id, _ in starts}) - reported.keys()
        assert not missing, f"Lost: {missing} are not in the record."
        for job, tasks in reported.values():
            parents = [reported[parent][0] for parent in job.parents]
            ready = all(parent.state in ENDS_THAT_SATISFY[self.needs[job.name]] for parent in parents)
            # A retried sweep also shows the tasks that an earlier try completed.
            kept = {
                key[1]: start for key, start in starts.items() if name_of(key[0]) == job.name and not start.exit_code
            }
            for index, shown in [(task.index, task) for task in tasks] or [(None, job)]:
                said = f"{job.id}, task {index}, reads {shown.state} ({shown.reason}, {shown.exit_code})"
                if start := starts.get((job.id, index)):
                    assert (shown.state, shown.exit_code) == (start.state, start.exit_code), f"Wrong: {said}: {start}."
                    before = [each for each in starts.values() if each.job_id in job.parents]
                    assert ready, f"Wrong: {start} ran, though its parent rules it out."
                    assert all(each.ended < start.began for each in before), f"Wrong: {start} ran before its parent."
                elif shown.state == "succeeded":
                    assert index in kept.keys() - {None}, f"Wrong: {said}, and never ran."
                else:
                    assert (shown.state, shown.reason) in self.excuses(job, ready), f"Lost: {said}, and never ran."
                if start and start.state == "cancelled":
                    assert self.may_be_cancelled(job.name), f"Lost: nobody asked to cancel {start}."
            if tasks:
                states = {task.state for task in tasks}
                assert job.state in (states - {"succeeded"} or states), f"Wrong: {job.id} is {job.state}: {states}."

    def may_be_outdated(self, name):
        """A retry runs a job again that has read what it mends, and first cancels it if it is active."""
        return self.needs.get(name) == "ended" and self.everything[name].retries > 0

    def may_be_cancelled(self, name):
        return name in self.cancels_tried or self.may_be_outdated(name)

    def excuses(self, job, parents_are_ready):
        """The ends that a job may have without having run."""
        if self.may_be_cancelled(job.name):
            yield "cancelled", "by_user"
        if not parents_are_ready:
            yield "cancelled", "dependency_failed"
        if self.was_rejected(self.everything[job.name]):
            yield "failed", "rejected"

    def teardown(self):
        try:
            if sys.exception() is None:  # Otherwise a step has failed, or Hypothesis has dropped this schedule.
                self.check_the_end()
        finally:
            shutil.rmtree(self.root)


def run_schedules(
    count: int, seed_number: int, *, shrink: bool = True, only: Collection[str] = (), submit_luck: Luck | None = None
) -> Counter[str]:
    """Raises `AssertionError` with the steps of a schedule that breaks a promise. Returns what the schedules held.

    `only` names the rules to choose from after the first submit, and `submit_luck` befalls every submit, while
    all else goes well.
    """
    totals = Counter()

    class Counted(GatewayMachine):
        def send(self, submission, luck):
            super().send(submission, submit_luck or luck)

        def command(self, action, luck=GOOD_LUCK):
            return super().command(action, luck if submit_luck in (None, luck) else GOOD_LUCK)

        def check_the_end(self):
            super().check_the_end()
            totals.update(schedules=1, starts=len(self.slurm.starts), kills=self.process.killed_at.total())

    for name, member in vars(GatewayMachine).items():
        if only and name not in only and (each := getattr(member, RULE_MARKER, None)):
            setattr(Counted, name, each.function)

    chosen = settings(
        max_examples=count,
        stateful_step_count=5 if only else 15,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(seed_number)(Counted), settings=chosen)
    return totals
