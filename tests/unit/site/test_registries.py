from pathlib import Path

import pytest

from gateway.errors import FieldError, InputError
from gateway.site.config import Config
from gateway.site.model import Registry
from gateway.site.registries import Registries
from gateway.spec.image import Source, parse_image

LAB = Registry(name="lab", host="lab.test/ml", auth="login")
MINE = Registry(name="mine", host="mine.test:5000", insecure=True)
AT_LAB, AT_MINE = Source("docker://lab.test/ml/a:1", auth="login"), Source("docker://mine.test:5000/a:1", True)
BOTH, CLOSED = Registries([LAB], [MINE]), Registries([LAB], [MINE], own_allowed=False)


@pytest.mark.parametrize(
    ("registries", "name", "registry", "sources"),
    [
        (BOTH, "a:1", None, (AT_LAB, AT_MINE)),
        (BOTH, "a:1", "mine", (AT_MINE,)),
        (BOTH, "lab.test/ml/a:1", None, (AT_LAB,)),
        (BOTH, "lab.test/mlx/a:1", None, (Source("docker://lab.test/mlx/a:1"),)),
        (CLOSED, "a:1", None, (AT_LAB,)),
        (Registries([], [MINE]), "a:1", None, (AT_MINE, Source("docker://docker.io/a:1"))),
    ],
)
def test_sources(registries, name, registry, sources):
    assert registries.locate(parse_image(name, Path("/")), registry, None).sources == sources


@pytest.mark.parametrize(
    ("registries", "name", "registry", "auth", "message"),
    [
        (BOTH, "a", "lap", None, 'Did you mean "lab"'),
        (BOTH, "a", None, "secret", "several registries"),
        (CLOSED, "a", "mine", None, "does not allow registries of your own"),
        (CLOSED, "mine.test:5000/a", None, None, "allows only its own registries"),
    ],
)
def test_refused(registries, name, registry, auth, message):
    with pytest.raises(FieldError, match=message):
        registries.locate(parse_image(name, Path("/")), registry, auth)


def test_own_registries_sit_beside_personal_defaults(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("defaults: {project: p}\nregistries: [{name: mine, host: 'mine.test:5000', insecure: true}]")
    config = Config(tmp_path, personal_file=file)
    assert (config.personal.data, config.registries.own) == ({"project": "p"}, [MINE])
    file.write_text("registries: [{name: mine, host: 'https://mine.test'}]")
    with pytest.raises(InputError, match="is not a host"):
        _ = Config(tmp_path, personal_file=file).registries
