import re

import pytest

from gateway import Gateway, InputError

SWEEP = "matrix: {N: [1, 2]}\n"


@pytest.fixture
def setting(job_file):
    def find(name, text):
        found = re.search(rf"^{name}=(.*)", Gateway().render(job_file(text)), re.MULTILINE)
        return found and found[1]

    return find


@pytest.mark.parametrize(("written", "given"), [("20", "20"), ("5%", "500%"), ("0.25 %", "25%"), ("'7'", "7")])
def test_max_failures_is_a_count_or_a_share(setting, written, given):
    assert setting("max_failures", f"{SWEEP}max_failures: {written}") == given


@pytest.mark.parametrize("written", ["0", "-1", "0.05", "0%", "101%", "many", "true", "[1]", "0.001%"])
def test_any_other_max_failures_is_refused(setting, written):
    with pytest.raises(InputError, match=r"max_failures: .*like 20 or 5%"):
        setting("max_failures", f"{SWEEP}max_failures: {written}")


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("", "(1800 30m)"),
        ("stall_timeout: 5m", "(300 5m)"),
        ("stall_timeout: 0", None),
        ("keep_alive: true\ntimeout: 1h", None),
        ("keep_alive: true\ntimeout: 1h\nstall_timeout: 5m", None),
    ],
)
def test_a_sites_stall_timeout_is_a_default(setting, site_file, text, given):
    site_file.write_text(f"{site_file.read_text()}\nqueues: {{batch: {{defaults: {{stall_timeout: 30m}}}}}}")
    assert setting("stall_timeout", text) == given


@pytest.mark.parametrize(
    ("text", "warning"),
    [("stall_timeout: 20", "For minutes, write 20m"), ("timeout: 1h\nstall_timeout: 1h", "not shorter than the time")],
)
def test_a_doubtful_stall_timeout_is_pointed_out(job_file, caplog, text, warning):
    Gateway().validate(job_file(text))
    assert warning in caplog.text


def test_a_held_container_is_not_watched_for_silence(setting):
    assert (setting("is_held", "keep_alive: true\ntimeout: 1h"), setting("is_held", "")) == ("True", None)


@pytest.mark.parametrize(("launcher", "name"), [("plain", "replica_retries"), ("mpi", "joint_restarts")])
def test_processes_that_cannot_rejoin_restart_together(setting, launcher, name):
    assert setting(name, f"launcher: {launcher}\nretries: {{replica: 2}}") == "2"
