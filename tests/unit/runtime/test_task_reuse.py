"""A sweep runs only the tasks whose results no earlier one has."""

import os
import random
import shutil
from pathlib import Path

import pytest

from gateway import GatewayError
from tests.unit.runtime.pipelines import published, reading, step, write

ALIGN = step("align", 'sh align.sh "$READS"', matrix="sheet.csv", reuse={"watch": ["align.sh"]})
MERGE = step("merge", 'cat "$IN"/*/out', "results/${{ SAMPLE }}.bam", **reading("align", by="SAMPLE"))
CALL = step("call", 'wc -l < "$IN"', "results/${{ SAMPLE }}.vcf", **reading("merge", each=True))
REPORT = step("report", 'cat "$IN"/*/out', "results/report", **reading("merge"))


@pytest.fixture
def lab(lab):
    write("align.sh", 'cat "$1"')
    lab.sheet("a1", "b1", "a2")
    lab.describe(ALIGN, MERGE)
    return lab


def test_a_second_night_runs_exactly_what_is_needed(lab):
    lab.describe(ALIGN, MERGE, CALL, REPORT)
    assert len(lab.night()) == 8
    lab.sheet("d1", "a1", "c1", "b1", "a2")
    write("raw/b1.fq", "b1 again\n")
    previews = lab.gateway.dry_run("seq.yaml")
    assert [(each.tasks_to_run, each.tasks_reused) for each in previews] == [(3, 2), (3, 1), (3, 1), (None, 0)]
    assert previews[0].why_it_runs == "2 tasks are new; for 1 raw/b1.fq has changed"
    by_sample = [f"{name} {sample}" for name in ("call", "merge") for sample in "bcd"]
    assert lab.night() == ["align b 1", "align c 1", "align d 1", *by_sample, "report"]
    assert published()["report"] == "d1\na1\na2\nc1\nb1 again\n"
    merge = lab.gateway.status("merge")
    assert (merge.tasks, merge.tasks_reused) == ({"succeeded": 4}, 1)
    assert [task.reason for task in lab.gateway.tasks("merge")] == [None, "reused", None, None]
    (output,) = lab.gateway.outputs("merge", task=1)
    assert Path(output.path).read_text() == "a1\na2\n"
    before = len(lab.cluster.slurm.starts)
    assert (lab.night(), len(lab.cluster.slurm.starts)) == ([], before)


def test_another_order_runs_only_what_depends_on_the_order(lab):
    lab.night()
    lab.sheet("b1", "a1", "a2")
    assert lab.night() == []
    assert [(job.state, job.reason, job.slurm_job_id) for job in lab.jobs.values()] == [
        ("succeeded", "reused", None)
    ] * 2
    assert [task.values["SAMPLE"] for task in lab.gateway.tasks("merge")] == ["b", "a"]
    assert lab.night() == []
    assert lab.gateway.status("merge").reused_from
    lab.sheet("b1", "a2", "a1")
    assert (lab.night(), published()["a.bam"]) == (["merge a"], "a2\na1\n")


def test_the_same_links_serve_after_the_database_is_lost(lab):
    lab.night()
    lab.sheet("b1", "a1", "a2")
    lab.night()
    Path(os.environ["GATEWAY_HOME"], "gateway.db").unlink()
    lab.gateway.rebuild()
    assert (lab.gateway.status("merge").state, lab.gateway.status("merge").tasks_reused) == ("succeeded", 2)
    assert lab.night() == []


def test_a_watched_script_counts_for_every_task(lab):
    lab.night()
    write("align.sh", 'tr a-z A-Z < "$1"')
    assert lab.why()["align"] == "align.sh has changed"
    assert (len(lab.night()), published()["b.bam"]) == (5, "B1\n")


@pytest.mark.parametrize("watch", ["raw/${{ SAMPLE }}/", "raw/${{ SAMPLE }}/*.fq", "raw/${{SAMPLE}}/x*"])
def test_watch_may_hold_a_tasks_values(lab, watch):
    lab.describe(step("count", "cat raw/$SAMPLE/*", matrix={"SAMPLE": ["a", "b"]}, reuse={"watch": [watch]}))
    write("raw/a/x.fq", "a")
    write("raw/b/x.fq", "b")
    lab.night()
    write("raw/b/x2.fq", "more")
    assert (lab.night(), lab.night()) == (["count b"], [])


@pytest.mark.parametrize("link", ["reference", "raw/b1.fq"])
def test_a_file_that_a_link_leads_to_counts_for_those_that_have_the_link(lab, link):
    Path(link).unlink(missing_ok=True)
    Path(link).symlink_to(Path("raw/a1.fq").absolute())
    lab.describe(ALIGN | {"reuse": {"watch": ["align.sh", link]} if link == "reference" else ALIGN["reuse"]})
    lab.night()
    write("raw/a1.fq", "other")
    assert lab.night() == ["align a 1", *["align a 2"] * (link == "reference"), "align b 1"]


def test_a_named_file_counts_for_its_task_also_in_a_watched_folder(lab):
    lab.describe(ALIGN | {"reuse": {"watch": ["raw"]}})
    lab.night()
    Path("raw/a2.fq").unlink()
    lab.sheet("a1", "b1", "c1")
    assert lab.night() == ["align c 1"]
    write("raw/index", "")
    assert len(lab.night()) == 3


def test_a_word_that_happens_to_name_a_folder_does_not_take_it_from_the_others(lab):
    write("lib/tool.py", "first")
    lab.describe(step("fit", "true", matrix={"SAMPLE": ["lib", "b"]}, reuse=True))
    lab.night()
    write("lib/tool.py", "second")
    assert lab.night() == ["fit b", "fit lib"]


def test_published_results_do_not_count_as_changes_to_the_base_folder(lab):
    lab.describe(ALIGN | {"reuse": True}, MERGE | {"reuse": True})
    assert (len(lab.night()), lab.night()) == (5, [])


def test_a_file_that_is_gone_counts_for_the_tasks_whose_glob_matched_it(lab):
    lab.describe(ALIGN | {"reuse": {"watch": ["raw/${{ SAMPLE }}*.fq"]}})
    lab.night()
    Path("raw/a2.fq").unlink()
    lab.sheet("a1", "b1")
    assert lab.night() == ["align a 1"]


def test_a_watched_file_that_no_task_names_any_more_counts_for_all(lab):
    lab.describe(ALIGN | {"reuse": {"watch": ["raw"]}})
    lab.night()
    write("raw/a2.fq", "edited")
    lab.sheet("a1", "b1")
    assert lab.night() == ["align a 1", "align b 1"]


@pytest.mark.parametrize(("watch", "value"), [(["raw/${{ SAMPLE }}/"], "{}"), ([], "raw/{}")])
def test_a_file_that_arrives_for_a_reused_task_while_others_run_counts(lab, watch, value):
    first, second = map(value.format, "ac")
    for samples in ([first], [first, second]):
        write(f"raw/{samples[-1][-1]}/1.fq", "reads")
        command = f"[ $SAMPLE != {second} ] || echo more > raw/a/2.fq"
        lab.describe(step("count", command, matrix={"SAMPLE": samples}, reuse={"watch": watch}))
        assert lab.night() == [f"count {samples[-1]}"]
    assert lab.night() == [f"count {first}"]


def test_a_task_that_reads_its_index_keeps_its_place(lab):
    write("tool", "echo $GATEWAY_JOB_TASK_INDEX")
    lab.describe(step("seed", "sh tool", matrix="sheet.csv", reuse={"watch": ["tool"]}))
    lab.night()
    lab.sheet("a1", "a2", "b1")
    assert lab.night() == ["seed a 2", "seed b 1"]


def test_one_failed_sample_holds_up_no_other_and_alone_runs_again(lab):
    Path("raw/a2.fq").unlink()
    assert (lab.night()[3:], published()) == (["merge b"], {"b.bam": "b1\n"})
    write("raw/a2.fq", "a2\n")
    assert (lab.night(), published()["a.bam"]) == (["align a 2", "merge a"], "a1\na2\n")


def test_what_a_retry_has_mended_is_reused_however_it_was_run(lab):
    lab.night()
    lab.sheet("a1", "b1", "a2", "c1", "d1")
    Path("raw/c1.fq").unlink()
    lab.night()
    write("raw/c1.fq", "mended\n")
    lab.gateway.retry("seq", overrides={"resources": {"memory": "90M", "timeout": "9m"}, "retries": 2})
    assert (lab.finish(), published()["c.bam"]) == (["align c 1", "merge c"], "mended\n")
    assert lab.night() == []


def test_reuse_holds_through_a_late_glob(lab):
    late = {"READS": {"glob": "raw/*.fq", "when": "start"}}
    lab.describe(
        ALIGN | {"matrix": late}, step("count", 'cat "$IN"', "results/${{ READS }}", **reading("align", each=True))
    )
    assert len(lab.night()) == 6
    write("raw/0.fq", "new\n")
    assert lab.why() == {"align": "1 task is new", "count": "1 task is new"}
    assert (lab.night(), lab.night()) == (["align", "count"], [])
    assert published() == {"raw/0.fq": "new\n", "raw/a1.fq": "a1\n", "raw/a2.fq": "a2\n", "raw/b1.fq": "b1\n"}
    lab.gateway.clone_run("seq", force=True)
    assert len(lab.finish()) == 8


def test_a_task_whose_output_is_gone_runs_again(lab):
    lab.night()
    Path(lab.gateway.outputs("align", task=1)[0].path).unlink()
    lab.sheet("b1", "a1", "a2")
    assert lab.night() == ["align b 1", "merge b"]


def test_prune_and_remove_spare_the_jobs_whose_tasks_are_reused(lab):
    lab.night()
    first = lab.jobs["align"]
    lab.sheet("a1", "c1")
    lab.gateway.submit("seq.yaml")
    assert lab.prune() == []
    lab.finish()
    with pytest.raises(GatewayError, match="may need those files"):
        lab.gateway.remove([first.run_id])
    assert len(lab.prune()) == 4


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_the_results_are_those_of_running_everything(lab, seed):
    lab.describe(ALIGN, MERGE, REPORT)
    chance, rows = random.Random(seed), ["a1", "b1", "a2"]
    edits = [
        lambda: chance.shuffle(rows),
        lambda: rows.append(
            chance.choice([each for each in ("a1", "a2", "a3", "b1", "b2", "c1", "c2") if each not in rows])
        ),
        lambda: rows[2:] and rows.pop(chance.randrange(len(rows))),
        lambda: write(f"raw/{chance.choice(rows)}.fq", f"{chance.choice('xy')}\n"),
        lambda: write("align.sh", chance.choice(['cat "$1"', 'cat "$1" "$1"'])),
        lambda: shutil.rmtree("results", ignore_errors=True),
    ]
    for _ in range(4):
        lab.night()
        for edit in chance.sample(edits, 2):
            edit()
        lab.sheet(*rows)
    lab.night()
    reused = published()
    lab.night(force=True)
    assert reused == published()
    assert reused.keys() >= {"report", *(f"{row[0]}.bam" for row in rows)}
