"""Text that the locale cannot hold."""

import os
import subprocess
import sys
from pathlib import Path

import gateway

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def python(*words):
    Path("données").mkdir()
    Path("j.yaml").write_text("{name: x, image: busybox, environment: {A: Zoë}, mounts: 'données:/d'}", "utf-8")
    variables = os.environ | ASCII | {"PYTHONPATH": str(Path(gateway.__file__).parents[1])}
    return subprocess.run([sys.executable, *words], env=variables, capture_output=True, encoding="utf-8", check=False)


def test_the_command_works_in_utf_8_whatever_the_locale():
    result = python("-m", "gateway", "render", "j.yaml")
    assert (result.returncode, "A=Zoë" in result.stdout, "données" in result.stdout) == (0, True, True)


def test_a_program_is_told_the_cure():
    last = python("-c", "import gateway; gateway.Gateway().render('j.yaml')").stderr.splitlines()[-1]
    assert "InputError: Your locale cannot hold" in last
    assert "PYTHONUTF8=1" in last
