"""Follows docs/tutorial.md: saves its files, types its commands, and expects what it shows."""

import re
from pathlib import Path

import pytest

from tests.cluster.harness import eventually

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:as\s`(\S+)`:\n\n)?^```[^\n]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def as_pattern(shown):
    """Three dots stand for anything. Ids and the widths of columns may differ."""
    pattern = r"\s*.*?".join(r"\s+".join(map(re.escape, part.split())) + r"\s*" for part in shown.split("..."))
    return pattern.replace("k3f9x2qd", r"\w{8}").replace(r"job\s+1:", r"job \d+:")


@pytest.mark.timeout(900)
def test_the_tutorial_works_as_written(alice):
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

    (folder / "report.txt").unlink()
    variables = "".join(f"{name}={value}\n" for name, value in alice.environment.items() if "GATEWAY" in name)
    alice.run("crontab", "-", stdin=variables + result.stdout.replace("0 2 ", "* * ", 1))
    try:
        eventually(lambda: len(alice.json("runs", "--name", "nightly")) > 1, "cron to submit")
    finally:
        alice.run("crontab", "-r")
    assert alice.until_file(folder / "report.txt") == "The slope is 2.04\n"
