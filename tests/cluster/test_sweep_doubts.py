"""A sweep does not succeed on outdated rows, or on fewer files than its glob means."""

from tests.cluster.test_packing import BARE, ends, submit_run, tasks


def test_a_table_that_a_parent_rewrites_stops_its_sweep_and_an_edit_for_later_does_not(alice):
    alice.write("s.csv", "id\nold\n")
    submit_run(
        alice,
        {"name": "mk", "command": "(echo id; echo new) > s.csv"},
        {"name": "use", "depends_on": ["mk"], "matrix": "s.csv", "command": "true"},
        **BARE,
    )
    assert ends(alice)["use"][:2] == ("failed", "launch_failed")
    assert "s.csv changed while mk-" in alice.status("use")["message"]
    assert "--from use" in alice.gateway("retry", "use", expect=2).stderr

    (job,) = alice.json("submit", "run.yaml", "--from", "use", "--set", "start_at=now+1h")
    alice.write("s.csv", "id\ntomorrow\n")
    alice.run("scontrol", "update", f"JobId={job['slurm_job_id']}", "StartTime=now")
    assert ends(alice)["use"][0] == "succeeded"
    assert [each["values"] for each in tasks(alice, "use")] == [{"id": "new"}]


def test_a_glob_fails_on_an_unreadable_folder_and_unless_it_says_so_on_no_match(alice):
    def sweep(name, **glob):
        return {"name": name, "matrix": {"F": glob}, "depends_on": ["fetch"], "max_parallel": 1, "command": "true"}

    submit_run(
        alice,
        {"name": "fetch", "command": "mkdir -p raw/run1 raw/run2; touch raw/run1/a.fq; chmod 000 raw/run2"},
        sweep("typo", glob="raw/run1/*.fastq"),
        sweep("idle", glob="raw/run1/*.fastq", when="start"),
        sweep("locked", glob="raw/*/*.fq"),
        **BARE,
    )
    assert {name for name, (state, _, _) in ends(alice).items() if state == "failed"} == {"typo", "locked"}
    assert "raw/run1/ matches its glob" in alice.status("typo")["message"]
    assert "raw/run2/, which cannot be read" in alice.status("locked")["message"]
    assert "succeeded (0 tasks)" in alice.gateway("status", "run", expect=None).stdout
    file = alice.job_file("true", image="none", matrix={"F": {"glob": "raw/**/*.fq"}})
    assert "raw/run2/, which cannot be read" in alice.gateway("submit", file, expect=2).stderr
    alice.run("chmod", "700", "raw/run2")
