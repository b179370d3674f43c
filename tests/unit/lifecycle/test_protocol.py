from dataclasses import replace
from itertools import product

import pytest

from gateway.lifecycle.protocol import NO_COPY, Claim, ParentNotReady, Phase, Progress, RuledOut
from gateway.slurm.sbatch import Doubtful, Limited, Rejected

COPY = Claim.of("7")
REFUSALS = [None, *(kind("why") for kind in (Rejected, RuledOut, Limited, Doubtful, ParentNotReady))]
EVERY_PROGRESS = [
    Progress(2, claims, *flags, refusal)
    for claims in ((), (COPY,), (COPY, NO_COPY))
    for flags in product((False, True), repeat=3)
    for refusal in REFUSALS
]


def test_a_claim_reads_as_its_link_is_written():
    routed = Claim.of("7", "other")
    assert (routed, routed.slurm_id, routed.cluster, COPY.cluster) == ("7;other", "7", "other", None)


def test_nothing_is_submitted_that_is_unwanted_or_may_be_there():
    submitting = [each for each in EVERY_PROGRESS if each.phase is Phase.READY]
    assert submitting
    for each in submitting:
        assert (len(each.claims) < 2, each.cancel_requested, each.refusal) == (True, False, None)
        assert each.looked or not each.in_doubt


def test_each_part_of_a_doubted_job_is_looked_up():
    steps = [Progress(2, in_doubt=True)]
    for change in (
        lambda each: replace(each, looked=True),
        lambda each: each.claimed(COPY),
        lambda each: each.claimed(COPY),
    ):
        steps.append(change(steps[-1]))
    expected = [Phase.IN_DOUBT, Phase.READY, Phase.IN_DOUBT, Phase.CLAIMED]
    assert [each.phase for each in steps] == expected


def test_only_an_unclear_sbatch_causes_doubt():
    doubted = [
        (each, sent)
        for each in REFUSALS[1:]
        for sent in (False, True)
        if Progress(1).refused(each, by_sbatch=sent).in_doubt
    ]
    assert doubted == [(Doubtful("why"), True)]


@pytest.mark.parametrize(
    ("progress", "state", "reason"),
    [
        (Progress(2, (COPY,), refusal=Limited("")), "created", "submit_limit"),
        (Progress(1, refusal=Doubtful("")), "created", "unconfirmed"),
        (Progress(1, refusal=ParentNotReady("")), "created", "dependency"),
        (Progress(2, (COPY, NO_COPY), refusal=Rejected("")), "created", "unconfirmed"),
        (Progress(1, (NO_COPY,), refusal=Rejected("")), "failed", "rejected"),
        (Progress(1, (NO_COPY,), refusal=RuledOut("")), "cancelled", "dependency_failed"),
        (Progress(1, (NO_COPY,), cancel_requested=True), "cancelled", "by_user"),
    ],
)
def test_a_job_ends_unrun_only_when_no_copy_can_run(progress, state, reason):
    assert progress.standing()[:2] == (state, reason)


@pytest.mark.parametrize(
    ("times", "phase"),
    [((0, 1, 2, 599), Phase.WAITING), ((0, 9000), Phase.WAITING), ((0, 1, 2, 600), Phase.ABANDONED)],
)
def test_doubt_expires_after_several_tries_and_the_sites_patience(times, phase):
    progress = Progress(1)
    for now in times:
        progress = progress.doubted(Doubtful("why", unlisted=True), now, patience=600)
    assert progress.phase is phase
