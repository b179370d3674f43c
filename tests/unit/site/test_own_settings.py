"""`site:` in the personal file."""

import pytest
import yaml

from gateway import InputError
from gateway.site.config import Config

SITE = """
queues:
  cpu: {partition: batch, limits: {cpu: 8, timeout: 1h}}
  staff: {partition: fast, groups: [staff]}
datasets: {corpus: {path: /corpus, mode: ro}}
own_registries: false
jobs: {retention: 30d}
slurm: {min_poll_interval: 30s}
"""


@pytest.fixture
def site_with(site_file, personal_file):
    def load(text):
        site_file.write_text(SITE)
        personal_file.write_text(f"workers: 2\nsite:\n  {text}")
        return Config.load().site

    return load


def test_it_is_laid_over_the_site_file(site_with, spec_of, caplog):
    queue = site_with("queues: {cpu: {memory_style: none, limits: {cpu: 4}}}").queues["cpu"]
    assert (queue.partition, queue.memory_style, queue.limits.cpu, queue.limits.timeout) == ("batch", "none", 4, 3600)
    assert (spec_of("queue: cpu").workers, caplog.messages) == (2, [])


@pytest.mark.parametrize(
    "text",
    [
        "queues: {cpu: {limits: {cpu: 64}}}",
        "queues: {staff: {groups: [everyone]}}",
        "datasets: {corpus: {mode: rw}}",
        "own_registries: true",
        "jobs: {retention: 1000d}",
        "slurm: {min_poll_interval: 1s}",
    ],
)
def test_it_lifts_no_restriction(site_with, personal_file, caplog, text):
    assert site_with(text).model_dump() == Config.load(personal=False).site.model_dump()
    (warning,) = caplog.messages
    assert warning.startswith(f"{personal_file}:3: ")


@pytest.mark.parametrize("text", ["queues:", "queues: {cpu: }", "queues: {cpu: {limits: }}", "jobs:"])
def test_a_blank_takes_no_restriction_away(site_with, text):
    site = site_with(text)
    assert (site.queues["cpu"].limits.cpu, site.jobs.retention) == (8, 30 * 86400)


def test_a_new_name_for_a_partition_has_its_restrictions(site_with):
    queues = site_with("queues: {mine: {partition: batch}, fast: {}}").queues
    assert (queues["mine"].limits.cpu, queues["fast"].groups) == (8, ["staff"])


def test_a_fault_names_the_personal_file(site_with, personal_file):
    with pytest.raises(InputError, match=f'^{personal_file}:3: .*pahts: is not a known key. Did you mean "paths"'):
        site_with("pahts: {jobs: /scratch}")


def test_the_site_moves_the_state_folder_unless_the_user_does(site_file, tmp_path, monkeypatch):
    site_file.write_text(yaml.safe_dump({"paths": {"state": "~/moved"}}))
    assert Config.load().home == tmp_path / "state"
    monkeypatch.delenv("GATEWAY_HOME")
    assert Config.load().jobs_dir == tmp_path / "home/moved/jobs"


def test_a_route_has_the_restrictions_of_wherever_it_may_lead(site_with):
    route = site_with("queues: {anywhere: {partition: none}}").queues["anywhere"]
    assert (route.limits.cpu, route.groups) == (8, ["staff"])


def test_own_queues_stand_beside_the_partitions(personal_file, spec_of):
    personal_file.write_text("site: {queues: {gpu: {partition: none, defaults: {gpu: 1}}}}")
    assert [spec_of(text).resources.gpu for text in ("", "queue: short", "queue: gpu")] == [None, None, 1]


def test_a_broken_file_does_not_fall_back_on_another_state_folder(personal_file):
    personal_file.write_text("site: {paths: {state: /elsewhere}}\nqueue: [")
    with pytest.raises(InputError, match="is not valid YAML"):
        Config.load()
