"""Commands that run a file on a schedule."""

from collections import Counter
from collections.abc import Sequence

import click

from gateway.cli.common import open_gateway, report, report_table, wants
from gateway.cli.options import examples, flag, json_option
from gateway.cli.terminal import print_table, say, styled_state
from gateway.formatting import describe_counts, describe_next_slot
from gateway.results import ScheduleInfo, Slot
from gateway.util.units import count_of

_name_argument = click.argument("name")
_RESULTS_SHOWN = 5


@click.group(epilog=examples("gateway schedule add nightly.yaml", "gateway schedule list"))
def schedule() -> None:
    """Run a file at the times that its schedule gives."""


@schedule.command(epilog=examples("gateway schedule add nightly.yaml"))
@click.argument("file", type=click.Path(readable=False))
@flag("--no-install", help="Do not install sync, since something else runs it.")
@json_option
def add(file: str, no_install: bool) -> None:
    """Check a file, have it run at each of its slots, and install sync. Adding it again keeps its record."""
    added = open_gateway().add_schedule(file, install=not no_install)
    _tell("Added", added)


def _tell(verb: str, found: ScheduleInfo) -> None:
    report(found)
    due = f" {count_of(found.due, 'slot')} will be made up first." if found.due and not found.paused else ""
    upcoming = "It is paused." if found.paused else f"Its next slot is {describe_next_slot(found)}."
    say(f'{verb} the schedule "{found.name}". {upcoming}{due}')


@schedule.command("list", epilog=examples("gateway schedule list", "gateway schedule list nightly"))
@click.argument("name", required=False)
@json_option
def list_schedules(name: str | None) -> None:
    """List schedules with their next slots, last results and what is overdue. With NAME, list all of its slots."""
    found = open_gateway().list_schedules(name)
    report_table(found, _schedule_row, 'No schedules. "gateway schedule add FILE" adds one.')
    if name is not None and found[0].slots and not wants("json"):
        click.echo()
        _show_slots(found[0].slots)
    for each in found:
        if each.problem:
            say(f'"{each.name}" cannot be submitted: {each.problem}')


def _schedule_row(found: ScheduleInfo) -> dict[str, object]:
    results = [slot.state for slot in found.slots if slot.state != "due"][-_RESULTS_SHOWN:]
    return {
        "NAME": found.name[:60],
        "CRON": found.cron,
        "NEXT": "paused" if found.paused else describe_next_slot(found),
        "DUE": found.due,
        "OVERDUE": found.overdue,
        "LAST RESULTS": ", ".join(reversed(results)) or "-",
    }


def _show_slots(slots: Sequence[Slot]) -> None:
    rows = (
        (slot.date, slot.time, styled_state(slot.state, "overdue" * slot.overdue), slot.run_id or "-") for slot in slots
    )
    print_table(("DATE", "TIME", "STATE", "RUN"), rows)


@schedule.command(epilog=examples("gateway schedule pause nightly"))
@_name_argument
@json_option
def pause(name: str) -> None:
    """Submit no slot until the schedule is resumed. A run that is active goes on."""
    report(paused := open_gateway().pause_schedule(name))
    say(f'Paused the schedule "{paused.name}".')


@schedule.command(epilog=examples("gateway schedule resume nightly"))
@_name_argument
@json_option
def resume(name: str) -> None:
    """Go on with a schedule. The slots of its pause count as missed."""
    _tell("Resumed", open_gateway().resume_schedule(name))


@schedule.command(epilog=examples("gateway schedule skip nightly", "gateway schedule skip nightly --all"))
@_name_argument
@flag("--all", "everything", help="Every slot that is due, also those of a backfill.")
@json_option
def skip(name: str, everything: bool) -> None:
    """Skip the oldest slot that is due. A backfill can still run it."""
    report(open_gateway().skip_slots(name, all=everything), _show_slots, "No slot is due.")


@schedule.command(epilog=examples("gateway schedule remove nightly"))
@_name_argument
def remove(name: str) -> None:
    """Forget a schedule, with the slots that are due. Its runs stay, and go on."""
    open_gateway().remove_schedule(name)
    say(f'Removed the schedule "{name}".')


@schedule.command(epilog=examples("gateway schedule backfill nightly --from 2030-01-01 --to 2030-01-31 --wait"))
@_name_argument
@click.option("--from", "first", metavar="DATE", required=True, help="The first day.")
@click.option("--to", "last", metavar="DATE", required=True, help="The last day, which is included.")
@flag("--wait", help="Submit each as soon as it can go, until all have ended; exit 1 unless all succeeded.")
@json_option
def backfill(name: str, first: str, last: str, wait: bool) -> int:
    """Run the slots of past days that have no run yet, one after another."""
    try:
        slots = open_gateway().backfill(name, first, last, wait=wait)
    except KeyboardInterrupt:
        say('\nStopped waiting. "gateway sync" goes on with the slots that are left.')
        return 130
    report(slots, _show_slots)
    say(f"{describe_counts(Counter(slot.state for slot in slots))}.")
    return int(wait and any(slot.state != "succeeded" for slot in slots))
