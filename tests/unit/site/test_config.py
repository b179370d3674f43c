import pytest

from gateway.site import config
from gateway.site.config import Config, with_own_settings
from gateway.site.model import Site
from gateway.spec.document import Document


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("queus: {}", 'queus: is not a known key. Did you mean "queues"?'),
        ("queues: {q: {limits: {cpus: 1}}}", 'queues.q.limits.cpus: is not a known key. Did you mean "cpu"?'),
        (
            "queues: {q: {defaults: {timeout: 60}}}",
            'queues.q.defaults.timeout: "60" needs a unit. Write 60s, 60m or 60h.',
        ),
        ("queues: {q: {gpu_vendor: x}}", 'queues.q.gpu_vendor: "x" is not allowed here. Use "nvidia" or "amd".'),
        ("default_queue: gpus\nqueues: {gpu: {}}", 'default_queue: "gpus" is not a queue. Did you mean "gpu"?'),
    ],
)
def test_errors_give_place_cause_and_cure(site_file, errors_of, text, error):
    site_file.write_text(text)
    assert errors_of() == [f"etc/site.yaml:1: {error}"]


def test_all_errors_come_at_once_in_line_order(site_file, errors_of):
    site_file.write_text("default_queue: b\nlogs: {collect: maybe}\nqueues:\n  a: {}\n  a: {limits: {memory: lots}}")
    assert [error.split(": ")[:2] for error in errors_of()] == [
        ["etc/site.yaml:1", "default_queue"],
        ["etc/site.yaml:2", "logs.collect"],
        ["etc/site.yaml:5", "queues.a"],
        ["etc/site.yaml:5", "queues.a.limits.memory"],
    ]


def test_queue_may_be_just_a_name(site_file):
    site_file.write_text("queues:\n  short:\n  long: {}")
    queues = Config.load().site.queues
    assert queues["short"] == queues["long"]


def test_named_site_file_must_exist(site_file, errors_of):
    site_file.unlink()
    assert errors_of() == ["etc/site.yaml: cannot be read (No such file or directory). Check the path."]


def test_no_site_file(monkeypatch, tmp_path):
    monkeypatch.delenv("GATEWAY_SITE_CONFIG")
    monkeypatch.setattr(config, "DEFAULT_SITE_FILE", tmp_path / "absent.yaml")
    loaded = Config.load()
    assert loaded.site.queues == {}
    assert (loaded.jobs_dir, loaded.images_dir) == (tmp_path / "state/jobs", tmp_path / "state/images")


def test_paths_expand_and_start_at_the_site_file(site_file, tmp_path):
    site_file.write_text("paths: {jobs: $HOME/jobs, images: ~/images, templates: own}")
    loaded = Config.load()
    assert (loaded.jobs_dir, loaded.images_dir) == (tmp_path / "home/jobs", tmp_path / "home/images")
    assert loaded.templates_dir == tmp_path / "etc/own"


def test_errors_in_personal_defaults(personal_file, errors_of):
    personal_file.write_text("project: a\nworkers: two")
    assert errors_of() == ['home/.config/gateway/config.yaml:2: workers: is "two", but must be a whole number.']


@pytest.mark.parametrize("text", ["defaults: ~", "defaults: null", "site: ~"])
def test_a_blank_section_of_the_personal_file_is_not_given(tmp_path, text):
    file = tmp_path / "config.yaml"
    file.write_text(text)
    assert with_own_settings(Site(), Document(None), file)[0] == Site()
    assert Config(tmp_path, personal_file=file, cluster="other").personal.data == {"cluster": "other"}
