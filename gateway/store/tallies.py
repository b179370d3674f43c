"""Keeps the tally of a packed sweep. It is written with the task rows, and made anew from them if it is missing."""

import json
from collections import Counter
from itertools import islice

from sqlmodel import Session

from gateway.lifecycle.states import State
from gateway.lifecycle.tally import Tally
from gateway.slurm.values import indexes, ranges
from gateway.store import history
from gateway.store.tables import TALLY, JobRow, TaskRow


def load_tally(session: Session, job: JobRow) -> Tally:
    if row := session.get(TaskRow, (job.id, TALLY)):
        stored = json.loads(row.verdict)
        verdicts = history.load_some_tasks(session, job.id, indexes(stored["verdicts"]) or ())
        others = Counter({State(state): count for state, count in stored["others"].items()})
        return Tally(indexes(stored["unseen"]) or (), verdicts, others)
    tally, tasks = Tally(job.layout.tasks()), history.read_tasks(session, job.id)
    while batch := dict(islice(tasks, history.BATCH)):
        tally = tally.updated(batch)
    save_tally(session, job.id, tally)
    return tally


def save_tally(session: Session, job_id: str, tally: Tally) -> None:
    if tally.others:  # Until then it would spare no reading.
        stored = {"unseen": ranges(tally.unseen), "verdicts": ranges(sorted(tally.verdicts)), "others": tally.others}
        history.save_texts(session, job_id, [(TALLY, json.dumps(stored))])
