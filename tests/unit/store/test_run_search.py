import random

from gateway.context import Context
from gateway.lifecycle.states import ON_NODES, WAITING, Reason, State
from gateway.reporting.runs import describe_runs
from gateway.site.config import Config
from gateway.store.run_search import search_runs
from gateway.store.tables import DependencyRow, JobRow, RunRow, SubmissionRow

PRICE = {"tariff": {"weights": {}, "source": "site"}, "request": {}, "time_limit": None}
FILTERS = (ON_NODES, WAITING, *((state,) for state in State if state.ended))


def add_run(session, number, chance):
    """Its jobs have any state. Some are retries, and some were ruled out by the first."""
    run = f"run-{number}"
    session.add(RunRow(id=run, name="a", cluster="c", fingerprint="", created_at=number))
    for at in range(chance.randint(1, 4)):
        state = chance.choice([*State, *[State.SUCCEEDED, State.CANCELLED] * 4])
        names = dict.fromkeys(("id", "suffix"), f"{run}-{at}") | dict.fromkeys(
            ("user", "cluster", "image", "folder"), "c"
        )
        job = JobRow(
            **names, run_id=run, name=chance.choice("abc"), state=state, created_at=at, state_changed_at=at, price=PRICE
        )
        if at and state is State.CANCELLED:
            job.reason = Reason.DEPENDENCY_FAILED
            session.add(DependencyRow(job_id=job.id, parent_id=f"{run}-0", when="unsuccessful"))
        session.add_all([job, SubmissionRow(job_id=job.id, spec={}, requested={}, base="", script="")])


def test_the_filter_agrees_with_the_state_that_a_run_shows():
    context, chance = Context(Config.load()), random.Random(1)
    with context.database.transaction() as session:
        for number in range(300):
            add_run(session, number, chance)
    runs = describe_runs(context, context.read(search_runs, "", (), 300, 0)[0])
    assert any(run.state is State.SUCCEEDED and "skipped" in run.counts for run in runs)
    for states in FILTERS:
        found, total = context.read(search_runs, "", states, 300, 0)
        assert [run.id for run in found] == [run.id for run in runs if run.state in states]
        assert total == len(found) > 0
