import pytest

SITE = """
default_queue: gpu
queues:
  cpu: {}
  gpu:
    gpu_type: a100
    limits: {cpu: 8, memory: 4G, gpu: 2, disk: 1G, workers: 4, timeout: 2h}
"""


@pytest.fixture(autouse=True)
def site(site_file):
    site_file.write_text(SITE)


def test_request_at_the_limits_is_accepted(spec_of):
    assert spec_of("workers: 4\nresources: {cpu: 8, memory: 3G, shm: 1G, gpu: 2, disk: 1G, timeout: 2h}").workers == 4


@pytest.mark.parametrize(
    ("text", "cause", "most"),
    [
        ("resources: {cpu: 9}", "resources.cpu: 9", "8"),
        ("resources: {memory: 5G}", "resources.memory: 5G", "4G"),
        ("resources: {memory: 4G, shm: 1G}", "resources.memory: 5G (with shm)", "4G"),
        ("resources: {disk: 2G}", "resources.disk: 2G", "1G"),
        ("resources: {gpu: 9}", "resources.gpu: 9", "2"),
        ("resources: {timeout: 121m}", "resources.timeout: 2h1m", "2h"),
        ("workers: 5", "workers: 5", "4"),
    ],
)
def test_request_above_a_limit_is_refused(errors_of, text, cause, most):
    scope = "" if "timeout" in text or "workers" in text else " per worker"
    cure = f"Ask for at most {most}." + ("" if "gpu" in text else ' It would fit queue "cpu".')
    assert errors_of(text) == [f'job.yaml:1: {cause} is more than queue "gpu" allows{scope} ({most}). {cure}']


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("resources: {gpu: 6}", "Use workers: 3 with gpu: 2."),
        ("resources: {gpu: 1, gpu_type: t4}", 'queue "gpu" has a100 GPUs, not t4. Leave gpu_type out.'),
        ("queue: cpus", 'queue: "cpus" is not a queue. Did you mean "cpu"?'),
    ],
)
def test_advice(errors_of, text, ending):
    (error,) = errors_of(text)
    assert error.endswith(ending)


def test_time_limit_defaults_to_the_queues_most(spec_of):
    assert spec_of().resources.timeout == 7200
    assert spec_of("queue: cpu").resources.timeout is None


def test_queue_is_required_among_several_without_a_default(site_file, errors_of):
    site_file.write_text("queues: {a: {}, b: {}}")
    assert errors_of() == ["job.yaml:2: queue: is required, since the site has no default queue. Choose from: a, b."]


def test_queue_is_taken_on_trust_when_the_site_lists_none(site_file, spec_of):
    site_file.write_text("")
    assert spec_of("queue: anything").queue == "anything"
