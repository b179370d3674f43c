"""A job puts its outputs at paths of the user's, and `why` traces them back."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from gateway import InputError
from tests.unit.runtime.pipelines import OUTPUT, published, reading, step, write

COPY = step("copy", "cat raw.fq", "results/x", reuse={"watch": ["raw.fq"]})
FOLDER = COPY | {"command": f'echo copy >> ../ran; mkdir {OUTPUT}; cp raw.fq {OUTPUT}/"$(cat raw.fq)"'}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("job", [COPY, FOLDER])
def test_a_reused_result_is_the_one_that_stands(lab, job):
    lab.describe(job)
    for version in ("v1", "v2", "v1"):
        write("raw.fq", version)
        lab.night()
        assert published() == {"x" if job is COPY else f"x/{version}": version}
    assert lab.jobs["copy"].reused_from
    shutil.rmtree("results")
    assert (lab.night(), list(published().values())) == ([], ["v1"])


def test_it_takes_no_second_copy_and_an_edit_to_it_is_not_reused(lab):
    lab.describe(COPY)
    write("raw.fq", "v1")
    lab.night()
    assert Path("results/x").samefile(lab.gateway.outputs("copy")[0].path)
    write("results/x", "edited")
    assert lab.gateway.why("results/x").changed
    assert (lab.night(), published()["x"]) == (["copy"], "v1")
    assert [file.read_text() for file in Path("results").glob("x.edited.*")] == ["edited"]


@pytest.mark.parametrize(
    "harm", ["cp -p old results/x/v1", 'rm "$0"/v1 && echo > "$0"/other && touch -r old "$0"/other']
)
def test_an_output_that_is_no_longer_as_it_was_made_is_not_reused(lab, harm):
    lab.describe(FOLDER)
    write("raw.fq", "v1")
    lab.night()
    subprocess.run(
        ["sh", "-c", f"echo wrong > old; touch -d 2001-01-01 old; {harm}", lab.gateway.outputs("copy")[0].path],
        check=True,
    )
    assert (lab.night(), published("results/x")) == (["copy"], {"v1": "v1"})


@pytest.mark.parametrize(("own", "kept"), [("mine", ["mine"]), ("v1", [])])
def test_a_file_that_was_never_published_is_kept_unless_it_is_the_same(lab, own, kept):
    lab.describe(COPY)
    write("raw.fq", "v1")
    write("results/x", own)
    assert (lab.night(), published()["x"]) == (["copy"], "v1")
    assert [file.read_text() for file in Path("results").glob("x.edited.*")] == kept


def test_files_of_the_users_in_a_published_folder_are_kept(lab):
    lab.describe(FOLDER)
    write("raw.fq", "v1")
    lab.night()
    write("results/x/notes", "mine")
    assert (lab.night(), published("results/x")) == ([], {"v1": "v1"})
    assert [file.read_text() for file in Path("results").glob("x.edited.*/notes")] == ["mine"]


def test_a_link_that_leaves_a_published_folder_gives_way_to_its_file(lab):
    lab.describe(COPY | {"command": f"mkdir {OUTPUT}; cd {OUTPUT}; echo data > ../data; ln -s ../data link"})
    write("raw.fq", "")
    lab.night()
    assert (published(), lab.gateway.why("results/x/link").changed) == ({"x/link": "data\n"}, False)


def test_a_failed_job_changes_nothing(lab):
    lab.describe(step("copy", "cat raw.fq; grep -q v1 raw.fq", "results/x", reuse=False))
    for version in ("v1", "v2"):
        write("raw.fq", version)
        lab.night()
    assert (lab.gateway.status("copy").state, published()) == ("failed", {"x": "v1"})


@pytest.mark.parametrize("newer_is_reused", [False, True])
def test_an_older_run_that_ends_late_leaves_the_newer_result(lab, newer_is_reused):
    def submit(text):
        lab.describe(step("say", f"echo {text}", "results/x"))
        return lab.gateway.submit("seq.yaml")[0].id

    if newer_is_reused:
        submit("new")
        lab.finish()
    lab.gateway.hold(older := submit("old"))
    submit("new")
    assert lab.finish() == ["say"] * (not newer_is_reused)
    lab.gateway.release(older)
    assert (lab.finish(), published()) == (["say"], {"x": "new\n"})
    assert "stays as a newer run has published it" in lab.gateway.status(older).message


@pytest.mark.parametrize(
    ("values", "publish", "error"),
    [
        (["a", "b"], "results/x", "with S='a' and .* with S='b' would both publish at"),
        (["a", "a/b"], "results/${{ S }}", "would publish at .*results/a and inside it"),
        (["a", "../b"], "results/${{ S }}", "S='../b' would lead out of the folder"),
        (["/etc/b"], "results/${{ S }}", "would lead out of the folder"),
        (["a", ""], "results/${{ S }}", "S='' cannot name a file"),
        (["a"], "results/${{ SS }}", '"SS" is neither a parameter nor a variable'),
        (["a"], "results/$S", r"Write \$\{\{ S \}\}"),
        (["seq.yaml"], "${{ S }}", "which the job is given to read"),
        (["a"], ".", "would replace the folder"),
        ({"glob": "*", "when": "start"}, "results/x", "is the same for every match"),
    ],
)
def test_a_harmful_path_is_refused(lab, values, publish, error):
    lab.describe(step("copy", "true", publish, matrix={"S": values}))
    with pytest.raises(InputError, match=rf"outputs\[0\].publish: .*{error}"):
        lab.gateway.validate("seq.yaml")


def git(*arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit():
    for arguments in (["init"], ["add", "*.sh"], ["commit", "-m", "Work"]):
        git(*arguments)
    return git("rev-parse", "HEAD")


def test_why_goes_back_through_the_parents_also_after_prune(lab):
    write("align.sh", 'cat "$1"')
    head = commit()
    write(".git/info/exclude", "seq.yaml")
    lab.sheet("a1", "b1")
    lab.describe(
        step("align", 'sh align.sh "$READS"', matrix="sheet.csv", reuse={"watch": ["align.sh"]}),
        step("merge", 'cat "$IN"/*/out', "results/${{ SAMPLE }}", **reading("align", by="SAMPLE")),
    )
    lab.night()
    lab.sheet("b1", "a1", "a2")
    lab.night()
    found = lab.gateway.why("results/a")
    merge, first, second = found.steps
    assert (found.changed, found.checksum, merge.values) == (False, sha256("a1\na2\n"), {"SAMPLE": "a"})
    made = [(f"{each.job}/{each.task}", each.outputs["out"]) for each in (first, second)]
    assert [(each.made_by, each.checksum) for each in merge.inputs] == made
    assert (first.job != second.job, lab.gateway.why(merge.parents[0]).steps) == (True, [first])
    read = {each.path: each.checksum for each in first.inputs}
    assert read == {"align.sh": sha256('cat "$1"')[:32], "raw/a1.fq": sha256("a1\n")}
    assert (first.source.commit, first.source.dirty, first.image_digest) == (
        head,
        False,
        lab.jobs["align"].image_digest,
    )
    assert [each.name for each in lab.gateway.why("merge").steps] == ["merge"] * 2 + ["align"] * 3
    assert len(lab.prune()) == 4
    assert (lab.gateway.why("results/a"), published()["a"]) == (found, "a1\na2\n")
    with pytest.raises(InputError, match="No job of yours has published"):
        lab.gateway.why("sheet.csv")


def test_a_clone_says_when_the_code_has_changed_and_can_run_what_the_job_ran(lab, caplog):
    write("say.sh", "echo committed")
    head = commit()
    write("say.sh", "echo edited; sh new.sh; cat data/ignored")
    write("new.sh", "echo untracked")
    write("data/ignored", "data\n")
    write(".git/info/exclude", "data")
    lab.describe(step("say", "sh say.sh", "results/x", reuse=False), image="none")
    lab.night()
    job = lab.gateway.status("say")
    assert job.to_dict()["source"] == {"commit": head, "dirty": True}
    lab.gateway.clone(job)
    lab.finish()
    assert "code has changed" not in caplog.text
    write("say.sh", "echo today")
    write("new.sh", "")
    commit()
    lab.gateway.clone(job)
    assert (lab.finish(), published()["x"]) == (["say"], "today\n")
    assert f"The code has changed: {job.id} ran the commit {head[:12]}" in caplog.text
    exact = lab.gateway.clone(job, exact=True)
    lab.finish()
    assert (published()["x"], lab.gateway.status(exact).source) == ("edited\nuntracked\ndata\n", job.source)
    assert not git("status", "--porcelain", "--untracked-files=no")


def test_a_live_job_records_what_stood_there_when_it_started(lab):
    write("say.sh", "echo first")
    commit()
    lab.describe(step("say", "sh say.sh", reuse={"watch": "say.sh"}))
    lab.gateway.submit("seq.yaml")
    write("say.sh", "echo second")
    head = commit()
    lab.finish()
    assert lab.gateway.status("say").source.commit == head
    assert [(each.path, each.checksum) for each in lab.gateway.why("say").steps[0].inputs] == [("say.sh", None)]


def test_results_compares_separate_trials_by_their_best(lab):
    losses = 'for loss in $LOSSES; do echo "{\\"loss\\": $loss, \\"epoch\\": $((++n))}"; done >> "$GATEWAY_JOB_METRICS"'
    trials = {"steady": "5 4 3", "overfit": "4 1 6"}
    command = ["bash", "-c", losses]
    lab.describe(
        *({"name": name, "command": command, "environment": {"LOSSES": each}} for name, each in trials.items())
    )
    lab.night()
    last, best = (lab.gateway.results("seq", sort="loss", best=best) for best in (False, True))
    assert [each.job for each in last] == [lab.jobs[name].id for name in trials]
    assert [(each.values, each.metrics) for each in best] == [
        ({"LOSSES": "4 1 6"}, {"loss": 1, "epoch": 2}),
        ({"LOSSES": "5 4 3"}, {"loss": 3, "epoch": 3}),
    ]
    (highest,) = lab.gateway.results(["steady"], sort="loss", best=True, descending=True)
    assert highest.metrics == {"loss": 5, "epoch": 1}
