import pytest

from gateway.spec.image import ImageReference, parse_image

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "uri"),
    [
        ("busybox", "docker://busybox:latest"),
        ("python:3.11", "docker://python:3.11"),
        ("docker://python:3.11", "docker://python:3.11"),
        ("nvcr.io/nvidia/pytorch:24.01-py3", "docker://nvcr.io/nvidia/pytorch:24.01-py3"),
        ("registry:5000/team/app", "docker://registry:5000/team/app:latest"),
        (f"python:3.11@{DIGEST}", f"docker://python@{DIGEST}"),
        ("oras://example.org/app:1", "oras://example.org/app:1"),
        ("library://ana/tools/app", "library://ana/tools/app"),
        ("https://example.org/app.sif", "https://example.org/app.sif"),
    ],
)
def test_remote(tmp_path, text, uri):
    assert parse_image(text, tmp_path) == ImageReference(text, uri=uri)


@pytest.mark.parametrize(
    ("text", "path"), [("a.sif", "a.sif"), ("~/../a.sif", "a.sif"), ("box", "box"), ("./box/", "box")]
)
def test_local(tmp_path, text, path):
    (tmp_path / "a.sif").touch()
    (tmp_path / "box/.singularity.d").mkdir(parents=True)
    assert parse_image(text, tmp_path) == ImageReference(text, path=tmp_path / path)


def test_plain_folder_does_not_hide_a_docker_name(tmp_path):
    (tmp_path / "python").mkdir()
    assert parse_image("python", tmp_path).uri == "docker://python:latest"


def test_archive(tmp_path):
    (tmp_path / "a.tar").touch()
    assert parse_image("docker-archive:a.tar", tmp_path).uri == f"docker-archive:{tmp_path}/a.tar"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "is not an image") for text in ["Python", "a b", "python:", "--help", "a@sha256:12", "ftp://a/b"]),
        *((text, "does not exist") for text in ["gone.sif", "./gone", "oci-archive:gone.tar"]),
    ],
)
def test_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        parse_image(text, tmp_path)
