"""The lifecycle function: what was known and the evidence now, to what is true."""

import itertools
from dataclasses import dataclass, replace

from gateway.lifecycle import messages
from gateway.lifecycle.evidence import AttemptRecord, Entry, Evidence, Missing, Outcome, Verdict
from gateway.lifecycle.states import Reason, State, has_ended, meaning_of, pending_reason
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.slurm.values import hostnames

EVIDENCE_GRACE = 60
"""Accounting may lag or be down for so many seconds before a job that the controller forgot is called lost."""
SETTLING_TIME = 600
"""For so many seconds after a job's end, a late source may still add to it."""
OUT_OF_MEMORY_EXIT = 137
INTERRUPTIONS = (Reason.PREEMPTED, Reason.NODE_FAILURE)
"""A requeue may follow these."""
# Slurm stores its own error number as the "signal" of a script that it could not start.
_LAUNCH_ERROR_SIGNAL = 53
_NO_FOLDER_EXIT = 125


@dataclass(frozen=True, slots=True)
class Sources:
    """It holds the evidence about one attempt."""

    evidence: Evidence
    known: Outcome
    record: AttemptRecord
    live: QueueRow | None
    account: AccountingRow | None

    def facts(self) -> Outcome:
        """Returns what was known, with nodes, times and usage brought up to date."""
        known, started, account = self.known, self.record.last("started"), self.account
        # A job that never ran has no nodes, though Slurm gives it a start time.
        placed = [row for row in (account, self.live) if row and row.nodes and row.state != "PENDING"]
        nodes = placed[0].nodes if placed else known.nodes
        # Slurm sets the start again once it has woken the nodes.
        waking = self.live is not None and self.live.state in ("CONFIGURING", "POWER_UP_NODE")
        started_at = None if waking else placed[0].start if placed else known.started_at
        outcome = replace(known, nodes=nodes, started_at=started_at)
        if started:
            outcome = replace(
                outcome,
                nodes=hostnames(started.fields.get("nodes", "")) or nodes,
                started_at=started_at or started.time,
                cpus=started.number("cpus"),
                memory_mb=started.number("memory_mb"),
                time_limit=started.number("time_limit") or None,
            )
        if account and account.nodes and (has_ended(account.state) or account.end):
            peak = account.peak_memory_mb and round(account.peak_memory_mb, 1)
            outcome = replace(outcome, elapsed=account.elapsed, cpu_seconds=account.cpu_seconds, peak_memory_mb=peak)
            outcome = replace(outcome, allocated=account.allocated or None)
        return outcome

    def close(
        self, state: State, reason: Reason | None, exit_code: int | None = None, by: Entry | None = None
    ) -> Outcome:
        """`by` is the entry of the job's own record that says so."""
        rows = (row for row in (self.account, self.live) if row and has_ended(row.state))
        last_entry = self.record.last("ended") or self.record.last("stopped")
        times = [*(row.end for row in rows), self.known.ended_at, self.account and self.account.end]
        ended_at = next(filter(None, times), None) or (last_entry.time if last_entry else self.evidence.now)
        facts = self.facts()
        if reason is Reason.BY_USER and self.evidence.given_up:
            reason = Reason.MAX_FAILURES
        outcome = replace(
            facts,
            state=state,
            reason=reason,
            exit_code=OUT_OF_MEMORY_EXIT if reason is Reason.OUT_OF_MEMORY else exit_code,
            worker=by.number("worker") if by else None,
            ended_at=max(ended_at, facts.started_at or 0),
        )
        # A job of format 2, whose entry lacks the field, keeps the words in which it was reported.
        with_place = not (started := self.record.last("started")) or "node" in started.fields
        detail = " ".join(entry.text for entry in (by, self.record.last("noted")) if entry and entry.text)
        return replace(outcome, message=messages.ending(outcome, detail, with_place=with_place))

    def by_own_record(self, ended: Entry) -> Outcome:
        if self.out_of_memory and ended.reason is not Reason.OUT_OF_MEMORY:
            return self.close(State.FAILED, Reason.OUT_OF_MEMORY)
        if ended.number("exit") == 0 and "reason" not in ended.fields:
            return self.close(State.SUCCEEDED, None, 0, ended)
        return self.close(State.FAILED, ended.reason or Reason.EXIT_CODE, ended.number("exit"), ended)

    def by_slurm(self, row: QueueRow | AccountingRow) -> Outcome:
        """The row is in a final state. The job's own record is the more precise, unless Slurm cut the job short."""
        state, reason = meaning_of(row.state) or (State.FAILED, None)
        ended = self.record.last("ended")
        ran_to_its_end = state is State.SUCCEEDED or reason in (Reason.EXIT_CODE, Reason.OUT_OF_MEMORY)
        if ended and (ran_to_its_end or "reason" not in ended.fields):
            return self.by_own_record(ended)
        if self.evidence.given_up and (own := last_exit(self.record)):  # The task that cancels a sweep is hit too.
            return self.by_own_record(own)
        if state is State.CANCELLED:
            return self.close(state, self.who_cancelled())
        if not ran_to_its_end:
            return self.close(state, reason)
        if self.out_of_memory:
            return self.close(State.FAILED, Reason.OUT_OF_MEMORY)
        if state is State.SUCCEEDED:
            return self.close(state, None, 0)
        if self._never_launched(row):
            outcome = self.close(state, Reason.LAUNCH_FAILED)
            advice = 'Check with "gateway doctor --run" that nodes can write to its folder.'
            return replace(outcome, message=f"{outcome.message} {advice}")
        return self.close(state, reason, 128 + row.signal if row.signal else row.exit_code or None)

    def _never_launched(self, row: QueueRow | AccountingRow) -> bool:
        if self.record.entries:
            return False  # Older releases also say JobLaunchFailure of a script that a signal killed.
        return (
            row.signal == _LAUNCH_ERROR_SIGNAL
            or row.exit_code == _NO_FOLDER_EXIT
            # Slurm's code for an attempt that a node turned away. Earlier ones show that the record can be read.
            or (row.exit_code == 1 and bool(self.evidence.record))
            or bool(self.live and self.live.reason == "JobLaunchFailure")
            or self.known.reason is Reason.LAUNCH_FAILED
        )

    def superseded(self) -> Outcome:
        """Closes an attempt that a later one followed."""
        if ended := self.record.last("ended"):
            return self.by_own_record(ended)
        meaning = self.account and meaning_of(self.account.state)
        stopped = self.record.last("stopped")
        causes = (meaning and meaning[1], stopped and stopped.reason, self.known.reason)
        if cause := next((cause for cause in causes if cause in INTERRUPTIONS), None):
            return self.close(State.FAILED, cause)
        if self.account and has_ended(self.account.state):
            return self.by_slurm(self.account)
        if self.known.end_is_known:
            return self.facts()
        return self.close(State.FAILED, Reason.REQUEUED)

    def who_cancelled(self) -> Reason | None:
        by = self.account.cancelled_by if self.account else None
        if self.evidence.dependency_failed and not self.record.last("started"):
            return Reason.DEPENDENCY_FAILED
        if self.evidence.cancel_requested or by == self.evidence.uid:
            return Reason.BY_USER
        if self.live and self.live.reason == "DependencyNeverSatisfied":
            return Reason.DEPENDENCY_FAILED
        if self.known.state is State.CANCELLED and self.known.reason:
            return self.known.reason
        return None if by is None else Reason.BY_ADMIN

    @property
    def out_of_memory(self) -> bool:
        """Under srun only the step shows it, and a parent may hide its child's death by exiting 0."""
        if self.record.last("restarted"):
            return False  # The kill may be one that a restarted worker got over.
        rows = (row for row in (self.live, self.account) if row)
        return (
            any(row.state.startswith("OUT_OF_ME") for row in rows)
            or bool(self.account and self.account.step_out_of_memory)
            or self.known.reason is Reason.OUT_OF_MEMORY
        )


def judge(known: Verdict, evidence: Evidence) -> Verdict:
    *earlier, last = _sources(known, evidence)
    forgotten = evidence.controller is Missing.ABSENT
    missing_since = (known.missing_since or evidence.now) if forgotten else None if last.live else known.missing_since
    if final := _ended_despite_requeue(known, earlier, last):
        current, earlier = final, earlier[: final.number - 1]
    elif last.live:
        current = _while_listed(last, last.live)
    else:
        current = _unlisted(last, evidence.now - missing_since if forgotten and missing_since else None)

    slurm_state = known.slurm_state
    if row := last.live or (last.account if last.account and (forgotten or has_ended(last.account.state)) else None):
        slurm_state = row.state
    estimated_start = known.estimated_start if current.state is State.QUEUED else None
    if last.live:
        estimated_start = last.live.start if last.live.state == "PENDING" else None
    same_attempt = len(known.attempts) == current.number
    let_go = has_ended(last.live.state) if last.live else forgotten or (known.confirmed and same_attempt)
    confirmed = current.state.ended and let_go
    settled = confirmed and ((known.settled and same_attempt) or _complete(last, current))
    attempts = (*(sources.superseded() for sources in earlier), current)
    silent_since = last.record.silent_since if current.state is State.RUNNING else None
    return Verdict(attempts, slurm_state, estimated_start, missing_since, confirmed, settled, silent_since)


def _sources(known: Verdict, evidence: Evidence) -> list[Sources]:
    """Returns one for each attempt that any source has seen."""
    live = evidence.controller if isinstance(evidence.controller, QueueRow) else None
    rows = () if isinstance(evidence.accounting, Missing) else evidence.accounting
    runs = [row for row in rows if row.state not in ("RESIZING", "REVOKED")]
    # An attempt that was retried in the same allocation leaves Slurm's rows to the next.
    stayed = {
        number for number, each in evidence.record.items() if (end := each.last("ended")) and "here" in end.fields
    }
    numbers = (number for number in itertools.count(1) if number not in stayed)
    last_of_run = list(itertools.islice(numbers, max(len(runs), live.restarts + 1 if live else 0)))
    accounts = dict(zip(last_of_run, runs, strict=False))
    live_number = last_of_run[live.restarts] if live else 0
    count = max(len(known.attempts), *last_of_run, *evidence.record, 1)
    sources = []
    for number in range(1, count + 1):
        before = known.attempts[number - 1] if number <= len(known.attempts) else Outcome(number, State.QUEUED)
        record = evidence.record.get(number) or AttemptRecord()
        row = live if number == live_number else None
        if row and row.state == "COMPLETING" and number > 1 and not record.entries and not before.started_at:
            # A requeue raises the restart count while the nodes still clear up after the attempt before.
            row = replace(row, state="REQUEUED", nodes=(), start=None)
        account = accounts.get(number)
        if number - 1 in stayed:
            row = row and replace(row, start=None)
            account = account and replace(account, start=None, elapsed=None, step_out_of_memory=False)
        sources.append(Sources(evidence, before, record, row, account))
    return sources


def _ended_despite_requeue(known: Verdict, earlier: list[Sources], last: Sources) -> Outcome | None:
    """Slurm may requeue a job that has come to its end. `runtime/batch/preemption.sh` then does not run it."""
    ran = next((each for each in reversed(earlier) if each.record.last("started")), None)
    if ran is None or last.record.last("started") or not (ended := last_exit(ran.record)):
        return None
    outcome, account = ran.by_own_record(ended), earlier[-1].account
    if last.record.last("repeated"):
        return outcome
    if account and account.end:
        return outcome if account.state in ("PREEMPTED", "NODE_FAIL") else None
    # Slurm had seen the end, so somebody asked for this requeue.
    asked_for = len(known.attempts) > outcome.number or (known.confirmed and last.live and last.live.state == "PENDING")
    return outcome if outcome.state is State.SUCCEEDED and not asked_for else None


def _while_listed(sources: Sources, live: QueueRow) -> Outcome:
    if has_ended(live.state):
        return sources.by_slurm(live)
    # The record is read after the controller, so it may be ahead of it.
    if own := _by_record_alone(sources):
        return own
    meaning = meaning_of(live.state)
    if meaning is None:
        state = State.RUNNING if live.nodes else State.QUEUED
        return _active(sources, state, None, f"Slurm reports the state {live.state}, which the gateway does not know.")
    state, reason = meaning
    if state is State.QUEUED and (reason is Reason.SUSPENDED or not sources.record.entries):
        return _active(sources, state, *why_waiting(live, sources.evidence.excess))
    if state is State.TERMINATING or sources.evidence.cancel_requested:
        return _active(sources, State.TERMINATING)
    return _active(sources, _progress(sources.record) or State.STARTING)


def why_waiting(live: QueueRow, excess: str | None) -> tuple[Reason, str]:
    if excess:
        return Reason.BLOCKED, messages.above_limit(excess)
    reason = (meaning_of(live.state) or (None, None))[1] or pending_reason(live.reason)
    return reason, messages.waiting(reason, live.reason)


def _unlisted(sources: Sources, forgotten_for: float | None) -> Outcome:
    """`forgotten_for` is None when the controller may still have the job."""
    account, known = sources.account, sources.known
    meaning = meaning_of(account.state) if account else None
    if account and meaning and meaning[0].ended and (forgotten_for is not None or meaning[1] not in INTERRUPTIONS):
        return sources.by_slurm(account)
    cut_short = known.state is State.CANCELLED or known.reason in (Reason.TIMEOUT, *INTERRUPTIONS)
    # Only the job's own exit is more precise than what Slurm said before.
    if known.end_is_known and (cut_short or not last_exit(sources.record)):
        return sources.facts()
    if own := _by_record_alone(sources):
        return own
    if forgotten_for is not None:
        return _forgotten(sources, forgotten_for)
    progress = _progress(sources.record)
    if progress is None or known.state in (State.LOST, State.TERMINATING) or known.reason is Reason.SUSPENDED:
        return sources.facts()
    return _active(sources, progress)


def _by_record_alone(sources: Sources) -> Outcome | None:
    """Returns an end that no requeue follows."""
    if ended := last_exit(sources.record):
        return sources.by_own_record(ended)
    stopped = sources.record.last("stopped")
    if stopped and stopped.reason is Reason.TIMEOUT:
        return sources.close(State.FAILED, Reason.TIMEOUT)
    if stopped and sources.evidence.cancel_requested:
        return sources.close(State.CANCELLED, Reason.BY_USER)
    return None


def last_exit(record: AttemptRecord) -> Entry | None:
    """Returns None also while the job means to go on in another attempt."""
    ended = record.last("ended")
    return ended if ended and "next" not in ended.fields else None


def _forgotten(sources: Sources, forgotten_for: float) -> Outcome:
    evidence, record = sources.evidence, sources.record
    stopped = record.last("stopped")
    if evidence.dependency_failed and not record.entries:
        return sources.close(State.CANCELLED, Reason.DEPENDENCY_FAILED)
    if evidence.cancel_requested and (not record.entries or record.last("ended")):
        return sources.close(State.CANCELLED, Reason.BY_USER)
    removed = evidence.left_its_array and not (record.entries or sources.known.started_at)
    if removed or (stopped and stopped.fields.get("reason") == "cancelled"):
        return sources.close(State.CANCELLED, None)
    if (last_entry := stopped or record.last("ended")) and last_entry.reason in INTERRUPTIONS:
        return sources.close(State.FAILED, last_entry.reason)
    lost = sources.known.state is State.LOST
    if lost or evidence.accounting is Missing.ABSENT or forgotten_for >= EVIDENCE_GRACE:
        return replace(sources.facts(), state=State.LOST, reason=None, exit_code=None, message=messages.LOST)
    return replace(sources.facts(), message=messages.AWAITING_EVIDENCE)


def _progress(record: AttemptRecord) -> State | None:
    if record.last("ended") or record.last("stopped"):
        return State.TERMINATING
    if record.last("running"):
        return State.RUNNING
    return State.STARTING if record.entries else None


def _active(sources: Sources, state: State, reason: Reason | None = None, message: str | None = None) -> Outcome:
    if state is State.RUNNING and (noted := sources.record.last("noted")):
        message = message or noted.text
    return replace(sources.facts(), state=state, reason=reason, message=message, exit_code=None, ended_at=None)


def _complete(sources: Sources, outcome: Outcome) -> bool:
    evidence = sources.evidence
    if outcome.state is State.LOST or evidence.accounting in (Missing.UNASKED, Missing.UNAVAILABLE):
        return False
    if evidence.now - (outcome.ended_at or 0) > SETTLING_TIME:
        return True
    record_due = outcome.reason in (Reason.EXIT_CODE, Reason.LAUNCH_FAILED) and not sources.record.last("ended")
    return sources.account is not None and has_ended(sources.account.state) and not record_due
