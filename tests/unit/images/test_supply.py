"""Pulls and builds on this host, with a script in place of Apptainer."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.errors import GatewayError, InputError
from gateway.images.apptainer import Apptainer
from gateway.images.cache import ImageCache
from gateway.images.recipe import Recipe, Step
from gateway.images.supply import ImageSupply
from gateway.site.model import ApptainerSettings
from gateway.spec.image import ImageReference, Source
from gateway.store.secrets import Secrets

# The gateway asks no registry about such a name.
URI = "oras://localhost/app:1"
APP = ImageReference(URI, uri=URI, sources=(Source(URI, False, None),))


@pytest.fixture
def supply_with(tmp_path, caplog):
    def make(script='echo hsqs >"${@: -2:1}"'):
        program, cache = tmp_path / "apptainer", tmp_path / "images"
        program.write_text(f"#!/bin/bash\n{script}\n")
        program.chmod(0o755)
        cache.mkdir()
        apptainer = Apptainer(ApptainerSettings(path=str(program)), tmp_path / "unpack")
        return ImageSupply(ImageCache(cache), None, apptainer, Secrets(tmp_path), lambda *_: None)

    caplog.set_level(logging.INFO, "gateway")
    return make


def recipe_of(code):
    return Recipe("demo", (Step("mixing", code),), (), Path.cwd(), ())


def test_an_image_is_pulled_once(supply_with, caplog):
    supply = supply_with()
    image = supply.obtain(APP)
    assert supply.obtain(APP) == supply.obtain_again(APP, None, image) == image
    assert caplog.messages == [f"Pulling {URI}", f"Pulled {URI} ({image.digest[:19]})"]


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ("manifest unknown", "does not exist. Check its name and tag"),
        ("Unauthorized", "or is private. Check its name, or set registry_auth"),
        ("no space left", "Space ran out"),
        ("dial tcp", r"could not be pulled.*\(Apptainer: dial tcp\)"),
    ],
)
def test_a_failed_pull_is_explained(supply_with, said, message):
    with pytest.raises(GatewayError, match=message):
        supply_with(f"echo 'FATAL: {said}'; exit 1").obtain(APP)


def test_an_image_is_built_once_and_never_replaced_for_an_earlier_job(supply_with, caplog):
    supply, recipe = supply_with(), recipe_of('echo hsqs >"$workspace/image.sif"')
    image = supply.obtain_built(recipe)
    assert supply.obtain_built(recipe) == supply.at_hand(APP, recipe) == image
    assert caplog.messages == ["Building demo", "Step 1/1: mixing", f"Built {image.digest[:19]}"]
    image.path.unlink()
    with pytest.raises(InputError, match="has left the cache, and a new build may differ"):
        supply.obtain_again(APP, recipe, image)


def test_a_failed_build_names_its_step_and_leaves_nothing(supply_with):
    supply = supply_with()
    with pytest.raises(GatewayError, match="The build of demo failed at step 1/1: mixing\n  oops\nNothing was"):
        supply.obtain_built(recipe_of("echo oops; false"))
    assert list(supply.own.folder.iterdir()) == []


def test_submitting_loads_nothing_that_pulls_or_builds():
    code = "import sys, gateway.submission.submit; print(*sys.modules)"
    root = Path(__file__).parents[3]
    loaded = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True, check=True).stdout
    assert {f"gateway.images.{name}" for name in ("work", "pulls", "builds", "reading")}.isdisjoint(loaded.split())
