import pytest

FILE = """params: {DAY: mon, CPUS: 2}
resources:
  cpu: ${{ CPUS }}
args: ["--in=${{DAY}}/${{ CPUS }}"]
"""


def test_a_value_is_filled_in_once_and_stays_text(spec_of):
    spec = spec_of(FILE, {"params": {"DAY": "$(a) ${{ CPUS }}: [\\1"}})
    assert (spec.resources.cpu, spec.args) == (2, ["--in=$(a) ${{ CPUS }}: [\\1/2"])


def test_shell_text_and_files_without_params_stay_as_they_are(spec_of, caplog):
    assert spec_of("args: ['${{ DAY }}']").args == ["${{ DAY }}"]
    assert spec_of("params: {DAY: mon}\ncommand: echo ${{ DAY }}").command == "echo ${{ DAY }}"
    (warning,) = caplog.messages
    assert warning.endswith('job.yaml:2: command: is shell text, in which ${{ DAY }} is not replaced. Write "$DAY".')


@pytest.mark.parametrize(
    ("text", "given", "error"),
    [
        (FILE, {"DYA": "1"}, 'params.DYA: is not a parameter. Did you mean "DAY"?'),
        ("", {"DAY": "1"}, "params.DAY: is not a parameter. Declare it"),
        (FILE, {"CPUS": "many"}, 'job.yaml:3: resources.cpu: is "many", but must be a whole number.'),
        (FILE + "queue: ${{ DAYS }}", {}, 'job.yaml:5: queue: "DAYS" is not a parameter. Did you mean "DAY"?'),
        ("params:\n  DAY:", {}, "job.yaml:2: params.DAY: has no default. Pass --param DAY=VALUE."),
        ("params: {a-b: 1}", {}, "is not a variable name"),
        ("params: [DAY]", {}, "must be a mapping"),
    ],
)
def test_errors(errors_of, text, given, error):
    (found,) = errors_of(text, {"params": given} if given else None)
    assert error in found
