"""Follows docs/tutorial.md: saves its files, types its commands, and expects what it shows."""

import re
from pathlib import Path

import pytest

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:as\s`(\S+)`:\n\n)?^```[^\n]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def as_pattern(shown):
    """Three dots stand for anything. Ids and the widths of columns may differ."""
    pattern = r"\s*.*?".join(r"\s+".join(map(re.escape, part.split())) + r"\s*" for part in shown.split("..."))
    return pattern.replace("k3f9x2qd", r"\w{8}").replace(r"job\s+1:", r"job \d+:")


@pytest.mark.timeout(900)
def test_the_tutorial_works_as_written(alice, request):
    request.addfinalizer(lambda: alice.run("crontab", "-r", expect=None))
    alice.keep_images()
    folder = alice.folder
    for name, text in BLOCK.findall(TUTORIAL):
        if name:
            alice.write(folder / name, text)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            script = f"{{ {command}; }} 2>&1; pwd >&2"
            result = alice.run("bash", "-c", script, cwd=folder, seconds=600)
            assert re.fullmatch(as_pattern(shown), result.stdout.strip(), re.DOTALL), f"$ {command}\n{result.stdout}"
            folder = Path(result.stderr.strip())
    assert alice.run("crontab", "-l").stdout.endswith("# gateway sync --install\n")
