"""How one attempt ended, and what it used, from whichever sources know."""

from dataclasses import dataclass, replace

from gateway.lifecycle import messages
from gateway.lifecycle.evidence import Evidence, Outcome
from gateway.lifecycle.record import AttemptRecord, Entry
from gateway.lifecycle.states import Reason, State, has_ended, meaning_of
from gateway.slurm.rows import AccountingRow, QueueRow
from gateway.slurm.values import hostnames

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
        outcome = replace(
            facts,
            state=state,
            reason=reason,
            exit_code=OUT_OF_MEMORY_EXIT if reason is Reason.OUT_OF_MEMORY else exit_code,
            worker=by.number("worker") if by else None,
            ended_at=max(ended_at, facts.started_at or 0),
        )
        return replace(outcome, message=messages.ending(outcome, by.text if by else ""))

    def by_own_record(self, ended: Entry) -> Outcome:
        if self.out_of_memory and ended.reason is not Reason.OUT_OF_MEMORY:
            return self.close(State.FAILED, Reason.OUT_OF_MEMORY)
        succeeded = ended.number("exit") == 0 and "reason" not in ended.fields
        if succeeded:
            return self.close(State.SUCCEEDED, None, 0, ended)
        return self.close(State.FAILED, ended.reason or Reason.EXIT_CODE, ended.number("exit"), ended)

    def by_slurm(self, row: QueueRow | AccountingRow) -> Outcome:
        """The row is in a final state. The job's own record is the more precise, unless Slurm cut the job short."""
        state, reason = meaning_of(row.state) or (State.FAILED, None)
        ended = self.record.last("ended")
        ran_to_its_end = state is State.SUCCEEDED or reason in (Reason.EXIT_CODE, Reason.OUT_OF_MEMORY)
        if ended and (ran_to_its_end or "reason" not in ended.fields):
            return self.by_own_record(ended)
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
            return replace(
                outcome,
                message=f'{outcome.message} Check with "gateway doctor --run" that nodes can write to its folder.',
            )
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
