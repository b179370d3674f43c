"""Makes sure that what stands at a published path is the result that a run reuses."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

from gateway.errors import InputError, log
from gateway.plan.plan import Plan
from gateway.plan.publishing import destinations, published_paths
from gateway.site.config import Config
from gateway.spec.matrix import Matrix
from gateway.store.ledger import ResultLedger
from gateway.store.origins import Origin, stamps_in
from gateway.store.runtime import call_runtime
from gateway.util.units import count_of


def publish_again(config: Config, plan: Plan, matrix: Matrix, origins: Mapping[int, Origin], order: int) -> None:
    """A job that is no sweep counts as task 0."""
    ledger = ResultLedger(config.ledger_dir)
    results = list(_results(config, plan, matrix, origins))
    ledger.note_reused(str(destinations(plan.spec, plan.base)), order, (path for _, path, _, _ in results))
    if not (lacking := [each for each in results if not _stands(ledger, *each)]):
        return
    log.info("%s: publishing %s again.", plan.name, count_of(len(lacking), "reused result"))
    words = "".join(f"{source}\0{path}\0{origin} {output}\0" for source, path, origin, output in lacking)
    done = call_runtime("gw_publish_again", str(order), given=os.fsencode(words), gw_ledger=str(ledger.folder))
    if done.returncode:
        cause = os.fsdecode(done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise InputError(f"{plan.name}: a reused result could not be published, so nothing was submitted: {cause}")
    for line in os.fsdecode(done.stdout).splitlines():
        log.warning("%s", line)


def _results(
    config: Config, plan: Plan, matrix: Matrix, origins: Mapping[int, Origin]
) -> Iterator[tuple[str, str, Origin, str]]:
    """Yields the place of each in its job's folder, its published path, its origin, and its name."""
    real_folder = cache(os.path.realpath)
    optional = {each.name for each in plan.outputs if each.optional}
    for output, destination in destinations(plan.spec, plan.base).items():
        paths = published_paths(destination, matrix)
        for index, origin in origins.items():
            source = f"{origin.folder_in(config.jobs_dir)}/results/{output}"
            folder, name = os.path.split(paths[index])
            if output not in optional or stamps_in(source):
                yield source, os.path.join(real_folder(folder), name), origin, output


def _stands(ledger: ResultLedger, source: str, path: str, origin: Origin, output: str) -> bool:
    with suppress(OSError):
        if os.path.samestat(os.stat(source), os.lstat(path)):
            return True
    entry = ledger.entry_for(path)
    return entry is not None and entry[:2] == (origin, output) and stamps_in(path) == stamps_in(source)
