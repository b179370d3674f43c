"""A packer for the Slurm in memory. It leaves the files that templates/runtime/pack leaves."""

import os
import re
from dataclasses import dataclass, field

from tests.unit.model.books import Start, ending, text_of

_FINAL = re.compile("ended (exit=0|reason=exit_code|reason=out_of_memory)")
_FAILED = re.compile("reason=(exit_code|out_of_memory)")


@dataclass
class Slot:
    number: int
    batch: list[int] = field(default_factory=list)
    """The tasks that it has claimed. It keeps every claim until the last of them has ended."""
    start: Start | None = None


class Packer:
    """One attempt of a packer. Each slot runs one task at a time, and stops when it finds none to claim."""

    def __init__(self, slurm, job, number, attempt):
        self._slurm, self._job, self._number, self._attempt = slurm, job, number, attempt
        self._running, self._handed = job.folder / "packers/running", job.folder / "packers/handed"
        self._running.mkdir(exist_ok=True)
        self._handed.mkdir(exist_ok=True)
        self.hand_on()
        self._slots = [Slot(each) for each in range(self._slot_count())]
        for slot in self._slots:
            self._go_on(slot)

    @property
    def busy(self):
        """The slots that run a task, with the oldest task first."""
        return sorted((slot for slot in self._slots if slot.start), key=lambda slot: slot.start.began)

    def some_task_failed(self):
        return any(_FAILED.search(self._record_of(index)) for index in self._job.packed_tasks)

    def finish(self, slot, exit_code, reason="exit_code"):
        self._end(slot, exit_code, reason)
        self._go_on(slot)

    def preempt(self, *, finishes):
        """In the grace period the oldest task may finish."""
        if finishes:
            self._end(self.busy[0], 0)
        for slot in self.busy:
            self._record(slot, "ended reason=preempted next=resume")
        self.vanish()
        self.hand_on()

    def vanish(self):
        """Its tasks have to start again, so they leave the books."""
        for slot in self.busy:
            self._slurm.starts.remove(slot.start)

    def cancel(self):
        for slot in self.busy:
            self._record(slot, "stopped reason=cancelled")
            slot.start.end(self._slurm.now(), "cancelled")

    def hand_on(self):
        """Gives up all claims of this packer, also those of an earlier attempt and those on tasks that have ended."""
        for claim in list(self._running.iterdir()):
            if os.readlink(claim).partition(".")[0] == str(self._number):
                claim.replace(self._handed / claim.name)

    def _slot_count(self):
        settings = dict(re.findall(r"^(most_slots|max_parallel)=(\d+)$", self._job.script.read_text(), re.MULTILINE))
        most = [self._slurm.slots, int(settings.get("most_slots", self._slurm.slots))]
        if "max_parallel" in settings:
            share, rest = divmod(int(settings["max_parallel"]), len(self._job.tasks))
            most.append(share + (self._number < rest))
        return max(1, min(most))

    def _go_on(self, slot):
        while not (left := [index for index in slot.batch if not _FINAL.search(self._record_of(index))]):
            for index in slot.batch:
                (self._running / str(index)).unlink()
            slot.batch = self._claim(slot)
            if not slot.batch:
                return
        slot.start = Start(self._job.folder.name, left[0], self._slurm.now())
        self._slurm.starts.append(slot.start)
        where = f"job={self._job.slurm_id} packer={self._number} run={self._attempt}"
        self._record(slot, f"started nodes=n1 cpus=1 memory_mb=256 time_limit=0 {where}")

    def _claim(self, slot):
        """Takes tasks that were handed on first. A task gets its folder now, and its record only when it starts."""
        handed, taken = (sorted(map(int, os.listdir(each))) for each in (self._handed, self._running))
        new = [index for index in self._job.packed_tasks if index not in handed + taken and not self._record_of(index)]
        batch = (handed + new)[: self._slurm.tasks_per_claim]
        for index in batch:
            (self._running / str(index)).symlink_to(f"{self._number}.{slot.number}/{index}")
            (self._handed / str(index)).unlink(missing_ok=True)
            (self._job.folder / f"tasks/{index}").mkdir(parents=True, exist_ok=True)
        return batch

    def _end(self, slot, exit_code, reason="exit_code"):
        self._record(slot, ending(exit_code, reason))
        slot.start.end(self._slurm.now(), "failed" if exit_code else "succeeded", exit_code)
        slot.start = None

    def _record_of(self, index):
        return text_of(self._job.folder / f"tasks/{index}/record")

    def _record(self, slot, entry):
        folder, index = self._job.folder, slot.start.task
        attempt = f"{self._record_of(index)} {entry}".count(" started ")
        with (folder / f"tasks/{index}/record").open("a") as record, (folder / "record").open("a") as whole:
            record.write(f"@ {int(self._slurm.now())} {attempt} {entry}\n")
            whole.write("\n")
