def test_flags_then_job_then_personal_then_queue(site_file, personal_file, spec_of):
    site_file.write_text("queues: {q: {defaults: {cpu: 1, memory: 1, disk: 1, shm: 1, image: alpine}}}")
    personal_file.write_text("resources: {cpu: 2, memory: 2, disk: 2}")
    spec = spec_of("name: a\nresources: {cpu: 3, memory: 3}", {"resources": {"cpu": 4}}, bare=True)
    assert spec.resources.model_dump(exclude_none=True) == {"cpu": 4, "memory": 3, "disk": 2, "shm": 1}
    assert spec.image == "alpine"


def test_mappings_merge_and_lists_replace(spec_of):
    spec = spec_of("environment: {A: 1, B: 1}\nmounts: [.:/a]", {"environment": {"B": "2"}, "mounts": [".:/b"]})
    assert spec.environment == {"A": "1", "B": "2"}
    assert [mount.target for mount in spec.mounts] == ["/b"]


def test_either_spelling_of_timeout_overrides_the_other(spec_of):
    assert spec_of("timeout: 1h", {"resources": {"timeout": "2h"}}).resources.timeout == 7200
    assert spec_of("resources: {timeout: 1h}", {"timeout": "2h"}).resources.timeout == 7200


def test_error_points_at_the_layer_that_caused_it(site_file, personal_file, errors_of):
    site_file.write_text("queues: {q: {limits: {cpu: 1, workers: 1, timeout: 1h}}}")
    personal_file.write_text("defaults:\n  workers: 2")
    assert {tuple(error.split(": ")[:2]) for error in errors_of("\ntimeout: 2h", {"resources": {"cpu": 2}})} == {
        ("job.yaml:2", "timeout"),
        ("overrides", "resources.cpu"),
        ("home/.config/gateway/config.yaml:2", "workers"),
    }
