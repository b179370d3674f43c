from pathlib import Path

import pytest

from gateway import Gateway, InputError


def test_datasets_come_from_both_catalogues_and_the_site_wins(site_file, personal_file, job_file, tmp_path):
    site_file.write_text(f"datasets: {{corpus: {{path: {tmp_path}/etc}}}}")
    personal_file.write_text("datasets: {corpus: /nowhere, mine: '~'}\nproject: mine")
    script = Gateway().render(job_file("datasets: [corpus, {name: mine, mount: /mine, mode: rw}]"))
    assert f"type=bind,source={tmp_path}/etc,destination=/datasets/corpus,ro " in script
    assert f"type=bind,source={tmp_path}/home,destination=/mine " in script


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("datasets: [{name: corpus, mode: rw}]", '"corpus" is read-only in the catalogue.'),
        ("datasets: [corpsu]", '"corpsu" is not a dataset.'),
        ("datasets: [{name: corpus, mount: /a}]\nmounts: ['.:/a:ro']", "/a is the target of another mount."),
        ("datasets: [corpus]\noutputs: [{name: a, path: /datasets/corpus/a}]", "which is read-only."),
        ("outputs: [{name: a, path: /a.txt}]", "/ cannot be made writable."),
        ("outputs: [{name: a, path: /etc/}]", "/etc is a system folder."),
        ("outputs: [{name: a, path: /o/a}, {name: a, path: /o/b}]", '"a" names another output too.'),
        ("outputs: [{name: a, path: a}]\nbase: none", "is relative"),
    ],
)
def test_refusals(site_file, errors_of, text, expected):
    site_file.write_text("datasets: {corpus: {path: ., mode: ro}}")
    (error,) = errors_of(text)
    assert expected in error


def test_a_read_only_dataset_is_not_writable_by_its_path_either(site_file, errors_of, job_file, tmp_path):
    for folder in ("corpus/part", "corpus/inbox", "corpus2"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to("corpus/part")
    site_file.write_text(f"datasets: {{corpus: {{path: {tmp_path}/corpus, mode: ro}}, inbox: {tmp_path}/corpus/inbox}}")
    for source in ("corpus", "corpus/part", "link"):
        (error,) = errors_of(f"mounts: ['{tmp_path}/{source}:/data']")
        assert 'belongs to the dataset "corpus", which is read-only' in error
    allowed = [f"{tmp_path}/corpus:/a:ro", f"{tmp_path}/corpus2:/b", f"{tmp_path}/corpus/inbox:/c"]
    (spec,) = Gateway().validate(job_file(f"mounts: {allowed}"))
    assert [mount.mode for mount in spec.mounts] == ["ro", "rw", "rw"]


def test_a_snapshot_takes_the_place_of_the_base_folder(job_file, tmp_path):
    script = Gateway().render(job_file("base: snapshot"))
    assert f"source={tmp_path}/state/jobs/.snapshots." in script
    assert f".0/base,destination={Path.cwd()} " in script


def test_a_file_is_refused_for_too_many_tasks_in_all_or_an_impossible_dependency(errors_of):
    sweep = "image: busybox, matrix: {I: {range: [0, 60000]}}"
    after = "depends_on: [a, {job: a, when: unsuccessful}]"
    errors = "\n".join(errors_of(f"jobs: [{{name: a, {sweep}}}, {{name: b, {sweep}, {after}}}]", bare=True))
    assert "more than 100,000 tasks" in errors
    assert "both succeed and not" in errors


def test_a_dataset_has_to_exist_only_where_the_job_is_submitted(site_file, job_file, caplog):
    site_file.write_text(f"datasets: {{corpus: /nowhere}}\nslurm: {{bin_dir: '{site_file.parent}'}}")
    assert "source=/nowhere," in Gateway().render(job_file("datasets: [corpus]"))
    assert "/nowhere does not exist here" in caplog.text
    with pytest.raises(InputError, match="/nowhere does not exist"):
        Gateway().dry_run("job.yaml")
