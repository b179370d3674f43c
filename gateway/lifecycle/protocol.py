"""How a recorded job reaches Slurm exactly once: submit it held, claim one copy, release that copy.

The claim is the commit. It is a link in the job's folder that can be made only once, and a copy that the link does not
name exits as soon as it starts. So a kill at any moment is safe, and when in doubt we may always submit again.

A job is one part, and a sweep has one part for each of its Slurm arrays. `reconcile/driver.py` takes the steps.
An array that a submit limit refuses is cut in two. That is a claim as well, so no copy of the whole array can run.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Self

from gateway.lifecycle.states import Reason, State
from gateway.slurm.sbatch import Doubtful, Limited, Rejected

WATCH_FOR_SPARES = 600
"""For so many seconds after a doubtful sbatch its copy may still land. Its credential has expired by then."""
_FEWEST_DOUBTS = 3
_LONGEST_REASON = 900
"""XFS allows a link 1,024 bytes."""
_SYNC_COMPLETES = '"gateway sync" completes it, and it will run once.'


class Claim(str):
    """It names the one copy of a part that may run: ID, or ID;CLUSTER where the site routed it."""

    @classmethod
    def of(cls, slurm_id: str, cluster: str | None = None) -> Self:
        return cls(f"{slurm_id};{cluster}" if cluster else slurm_id)

    @classmethod
    def cut_after(cls, tasks: int) -> Self:
        """No copy may run. The next part takes that many of this one's tasks, and the part after it the rest."""
        return cls(f"cut:{tasks}")

    @classmethod
    def refused(cls, refusal: "Refusal | None") -> Self:
        """No copy may run. The claim carries the reason, as far as a link has room for it."""
        if not isinstance(refusal, Rejected | RuledOut):
            return cls(NO_COPY)
        kind = "rejected" if isinstance(refusal, Rejected) else "ruled-out"
        return cls(f"{NO_COPY}:{kind}:{refusal.message.encode()[:_LONGEST_REASON].decode(errors='ignore')}")

    @property
    def is_no_copy(self) -> bool:
        return self.partition(":")[0] == NO_COPY

    @property
    def refusal(self) -> "Rejected | RuledOut | None":
        match self.split(":", 2):
            case [_, "rejected", message]:
                return Rejected(message)
            case [_, "ruled-out", message]:
                return RuledOut(message)
        return None

    @property
    def cut(self) -> int | None:
        return int(self[4:]) if self.startswith("cut:") else None

    @property
    def slurm_id(self) -> str:
        return NO_COPY if self.cut or self.is_no_copy else self.partition(";")[0]

    @property
    def cluster(self) -> str | None:
        return None if self.is_no_copy else self.partition(";")[2] or None


NO_COPY = Claim("none")


@dataclass(frozen=True)
class RuledOut:
    """A parent has ended in a way that rules the job out."""

    message: str


@dataclass(frozen=True)
class ParentNotReady:
    """Slurm does not have the parent yet, or has forgotten it before we learnt its end."""

    message: str


Refusal = Rejected | RuledOut | Limited | Doubtful | ParentNotReady
"""It says why a part gets no copy now. The first two are final."""


class Phase(Enum):
    READY = auto()
    """The next part has no copy in Slurm, as far as anyone can tell. Submit one, held."""
    IN_DOUBT = auto()
    """An earlier sbatch may have reached the controller. Look for its copy by name."""
    WAITING = auto()
    """A limit, an outage or a parent keeps the next part back."""
    ABANDONED = auto()
    """The job was cancelled, rejected or ruled out before every part had a claim. Claim that no copy may run."""
    CLAIMED = auto()


class Standing(NamedTuple):
    state: State
    reason: Reason
    message: str


@dataclass(frozen=True)
class Progress:
    """It says how far one job has come. All but `looked` and `refusal` are kept in its row or its folder."""

    parts: int
    claims: tuple[Claim, ...] = ()
    in_doubt: bool = False
    cancel_requested: bool = False
    looked: bool = False
    """The controller was just asked for a copy of the next part, and had none."""
    refusal: Refusal | None = None
    doubts: tuple[float, ...] = ()
    """These are the first times and the last that sbatch left the next part in doubt while the controller answered."""

    @property
    def phase(self) -> Phase:
        if len(self.claims) == self.parts:
            return Phase.CLAIMED
        if self.cancel_requested or isinstance(self.refusal, Rejected | RuledOut):
            return Phase.ABANDONED
        if self.refusal:
            return Phase.WAITING
        return Phase.IN_DOUBT if self.in_doubt and not self.looked else Phase.READY

    def claimed(self, claim: Claim) -> Self:
        return replace(self, claims=(*self.claims, claim), doubts=(), looked=False)

    def doubted(self, answer: Doubtful, now: float, patience: float) -> Self:
        """Doubt expires: an sbatch that keeps failing while the controller answers is refusing the job."""
        doubts = (*self.doubts[: _FEWEST_DOUBTS - 1], now)
        expired = len(doubts) == _FEWEST_DOUBTS and now - doubts[0] >= patience
        final = Rejected(f"sbatch keeps failing, although the controller answers ({answer.message}). Try it by hand.")
        return replace(self, doubts=doubts, in_doubt=True, refusal=final if expired else answer)

    def refused(self, refusal: Refusal, *, by_sbatch: bool = False) -> Self:
        """Only an sbatch that gave no clear answer can have left a copy."""
        return replace(self, refusal=refusal, in_doubt=self.in_doubt or (by_sbatch and isinstance(refusal, Doubtful)))

    def standing(self) -> Standing:
        """Returns what the record says of the job until it is released."""
        match self.refusal:
            case ParentNotReady(message):
                return Standing(State.CREATED, Reason.DEPENDENCY, f'{message} "gateway sync" submits it when it can.')
            case Limited(message):
                advice = '"gateway sync" or "gateway wait" submits it when there is room.'
                words = f"Slurm takes no more of your jobs for now. {advice} (sbatch: {message})"
                return Standing(State.CREATED, Reason.SUBMIT_LIMIT, words)
            case Doubtful(message):
                words = f"Slurm has not confirmed it ({message}). {_SYNC_COMPLETES}"
                return Standing(State.CREATED, Reason.UNCONFIRMED, words)
        if any(claim.slurm_id != NO_COPY for claim in self.claims):
            return Standing(State.CREATED, Reason.UNCONFIRMED, f"Not yet released. {_SYNC_COMPLETES}")
        if isinstance(self.refusal, RuledOut):
            return Standing(State.CANCELLED, Reason.DEPENDENCY_FAILED, self.refusal.message)
        if self.cancel_requested:
            return Standing(State.CANCELLED, Reason.BY_USER, "Cancelled by you.")
        words = f"Slurm rejected the job: {self.refusal.message}" if self.refusal else "Slurm rejected it, or its run."
        return Standing(State.FAILED, Reason.REJECTED, words)


def rejected_with(culprit: str) -> str:
    """Returns the message of the other jobs in a run that is rejected whole."""
    return f'Not run, because Slurm rejected "{culprit}".'


def not_released(slurm_id: str, refusal: str) -> Standing:
    cure = f'Ask an administrator to run "scontrol release {slurm_id}", or cancel it.'
    return Standing(State.CREATED, Reason.BLOCKED, f"Slurm holds it, and would not release it. {refusal} {cure}")
