import pytest


@pytest.mark.parametrize("value", ["007", "no", "1.10", "12:30", "0x1F", "1e3", "2030-01-31", "null", "~", "", "$HOME"])
def test_variables_arrive_as_written(spec_of, value):
    assert spec_of(f"environment:\n  V: {value}").environment == {"V": value}


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ("checkpoint: True", "checkpoint: {}"),
        ("timeout: 600", "resources: {timeout: 10m}"),
        ("resources: {memory: 2048}", "resources: {memory: 2gib}"),
        ("environment: [A=b=c]", "environment: {A: b=c}"),
        ("mounts: .:/data:ro", "mounts: [{source: ., target: /data, mode: ro}]"),
        ("slurm: {--mail_user: ana}", "slurm: {mail-user: ana}"),
        ("x-small: &small {cpu: 2}\nresources: *small", "resources: {cpu: 2, x-note: hi}"),
        ("queue:\nresources: null\nversion: 1", ""),
    ],
)
def test_forms_that_mean_the_same(spec_of, short, full):
    assert spec_of(short).model_dump() == spec_of(full).model_dump()


def test_start_at_is_kept_in_utc(spec_of):
    assert spec_of("start_at: 2030-01-31T22:00+02:00").start_at == "2030-01-31T20:00:00Z"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("comand: x", 'comand: is not a known key. Did you mean "command"?'),
        ("env: {}", 'env: is not a known key. Did you mean "environment"?'),
        ("gpus: 1", 'gpus: is not a known key. Put "gpu" under "resources".'),
        ("resources: {mem: 1G}", 'resources.mem: is not a known key. Did you mean "memory"?'),
        ("workers: 0", 'workers: "0" is out of range. It must be at least 1.'),
        ("workers: 1.5", 'workers: is "1.5", but must be a whole number.'),
        ("version: 2", 'version: "2" is not allowed here. Use 1.'),
        ("resources: [1]", 'resources: is a list, but must be a mapping, with lines like "key: value".'),
        ("timeout: 1:30", 'timeout: "1:30" is ambiguous. Write 1h30m or 1m30s.'),
        ("timeout: 0", "timeout: is zero, which Slurm reads as no limit. Give a time like 30m, or leave it out."),
        ("timeout: 1h\nresources: {timeout: 2h}", "timeout and resources.timeout differ. Keep one."),
        ("command: []", "command: is empty. Give a command, or leave the field out."),
        (r'command: "a\0"', "command: holds a NUL character, which no program can receive. Remove it."),
        (r'project: "a\nb"', "project: holds a line break or a control character. Keep it to one line of text."),
        ("environment: [A=1, A=2]", "environment: sets a variable twice. Keep one."),
        ("mounts: [.:data]", 'mounts[0].target: "data" is not an absolute path below /. Write it like /data.'),
        ("mounts: [gone:/a]", "mounts[0]: work/gone does not exist, or you may not see it. Check the path."),
        ("mounts: [.:/a, .:/a/]", "mounts[1]: /a is the target of another mount. Keep one."),
        ("workdir: gone", "workdir: work/gone is not a folder. Create it, or check the path."),
        ("slurm: {part: a}", "slurm.part: --partition is an option that the gateway depends on. Use queue."),
        ("slurm: {gres: 'gpu:1'}", "slurm.gres: asks for GPUs behind the gateway's back. Use resources.gpu."),
    ],
)
def test_errors_give_place_cause_and_cure(errors_of, text, error):
    assert errors_of(text) == [f"job.yaml:1: {error}"]


@pytest.mark.parametrize("name", ["GATEWAY_JOB_ID", "LEPTON_X"])
def test_reserved_variables(errors_of, name):
    (error,) = errors_of(f"environment: {{{name}: 1}}")
    assert error.startswith(f"job.yaml:1: environment.{name}: is reserved")


@pytest.mark.parametrize(("text", "start"), [("# nothing", "job.yaml: is empty."), ("- a", "job.yaml:1: is not a map")])
def test_not_a_job(errors_of, text, start):
    (error,) = errors_of(text, bare=True)
    assert error.startswith(start)


def test_all_errors_come_at_once_in_line_order(errors_of):
    text = "queue: a\nqueue: b\nimage: gone.sif\nresources:\n  memory: lots\n  cpu: 0\n\n\n\ncolour: red\n"
    assert [error.split(": ")[:2] for error in errors_of(text, bare=True)] == [
        ["job.yaml:1", "name"],
        ["job.yaml:2", "queue"],
        ["job.yaml:3", "image"],
        ["job.yaml:5", "resources.memory"],
        ["job.yaml:6", "resources.cpu"],
        ["job.yaml:10", "colour"],
    ]
