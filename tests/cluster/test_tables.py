"""Tables and dotenv files as people save them, repeats of a request with a table, and whose record it is."""

import os
import signal
import subprocess

from tests.cluster.harness import PATH


def test_a_saved_sheet_and_an_env_file_arrive_as_they_are_meant(alice):
    sheet = "# From the lab\n#SampleID\tbody site\tlibrary\n#q2:types\tx\tx\nm1\tgut\tZoë\n#m2\tskin\tb\nm3\tlung\tc\n"
    alice.write("sheet.tsv", sheet)
    alice.write(".env", 'A=0.5 # rate\nB = "$HOME" # note\n')
    file = alice.job_file('echo "$SampleID $body_site $library [$A] [$B]"', matrix="sheet.tsv")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = alice.gateway("run", file, "--env-file", ".env", env=ascii_locale)
    assert sorted(result.stdout.splitlines()) == [
        "[task 0] m1 gut Zoë [0.5] [$HOME]",
        "[task 1] m3 lung c [0.5] [$HOME]",
    ]
    assert "2 tasks, with $SampleID $body_site $library, 3 lines of the table skipped" in result.stderr

    alice.write("sheet.tsv", "UID\tsite\n17\tnorth\n")
    assert "sheet.tsv:1: the column UID is set by the shell" in alice.gateway("submit", file, expect=2).stderr


def test_other_rows_are_another_request_and_other_matches_are_not(alice):
    jobs = [{"name": "rows", "matrix": "t.csv"}, {"name": "files", "matrix": {"F": {"glob": "*.txt"}}}]
    file = alice.write("p.yaml", {"defaults": {"image": "none", "command": "true"}, "jobs": jobs})
    alice.write("a.txt", "")
    alice.write("t.csv", "A\n1\n")
    first = alice.gateway("submit", file, "--key", "k").stdout
    alice.write("b.txt", "")
    alice.write("t.csv", "# The same rows\nA\n1\n")
    assert alice.gateway("submit", file, "--key", "k").stdout == first
    table = alice.write("t.csv", "A\n2\n")
    assert "t.csv has changed since" in alice.gateway("submit", file, "--key", "k", expect=2).stderr
    table.unlink()
    assert alice.gateway("submit", file, "--key", "k").stdout == first


def test_a_submit_that_was_cut_short_is_repeated_only_with_the_same_rows(alice):
    file = alice.job_file("true", image="none", matrix="t.csv", start_at="now+1h")
    alice.write("t.csv", "A\n1\n")
    alice.wrap("sbatch", '$real "$@"; case "$*" in *--test-only*) ;; *) kill -KILL $PPID;; esac')
    alice.gateway("submit", file, expect=-signal.SIGKILL)
    alice.unwrap("sbatch")
    alice.write("t.csv", "A\n2\n")
    assert "This repeats" not in alice.gateway("submit", file).stderr
    alice.write("t.csv", "A\n1\n")
    assert "This repeats" in alice.gateway("submit", file).stderr
    assert len(alice.json("list")) == 2


def test_a_changed_table_on_a_laptop_is_another_request(laptop):
    file = laptop.job_file("true", image="none", matrix="t.csv")
    laptop.write("t.csv", "A\n1\n")
    first = laptop.gateway("submit", file, "--key", "k").stdout
    assert laptop.gateway("submit", file, "--key", "k").stdout == first
    laptop.write("t.csv", "A\n2\n")
    assert "t.csv has changed since" in laptop.gateway("submit", file, "--key", "k", expect=2).stderr


def test_root_cannot_use_or_start_the_home_of_a_user(alice):
    def as_root(home, *words):
        variables = {"PATH": PATH, "GATEWAY_HOME": str(home)}
        result = subprocess.run(
            words, env=variables, input="x", capture_output=True, text=True, timeout=120, check=False
        )
        assert result.returncode
        return result.stderr

    job = alice.submit("true", image="none", start_at="now+1h")
    for words in (("wait", job), ("secret", "set", "A"), ("doctor",), ("ui", "--port", "0")):
        assert "belongs to alice, and you are root" in as_root(alice.home, "gateway", *words)
    program = "import gateway; gateway.Gateway().sync()"
    assert "belongs to alice" in as_root(alice.home, "/opt/gateway/bin/python", "-c", program)
    assert "would be in a folder of alice" in as_root(alice.root / "new/state", "gateway", "list")
    assert {os.lstat(path).st_uid for path in alice.root.rglob("*")} == {alice.account.pw_uid}


def test_the_far_end_of_ssh_refuses_the_home_of_another_user(laptop, bob):
    bob.run("chmod", "755", bob.root)
    bob.run("mkdir", "--mode=777", bob.home)
    laptop.far_gateway = laptop.far_script(f'GATEWAY_HOME={bob.home} exec gateway "$@"')
    laptop.configure()
    assert "belongs to bob, and you are alice" in laptop.gateway("submit", laptop.job_file("true"), expect=2).stderr
    assert list(bob.home.iterdir()) == []
