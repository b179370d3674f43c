"""The manual agrees with the code.

A YAML block opens with "```yaml" and job, site or personal. A plain one that has a top-level `name` is a job file too.
"""

import inspect
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from docs import generate
from gateway import Gateway
from gateway.lifecycle.protocol import Phase
from gateway.lifecycle.states import Reason, State
from gateway.site.clusters import read_clusters
from gateway.site.config import Config, read_site, with_own_settings
from gateway.site.model import Site
from gateway.spec.document import Document, parse_document
from gateway.spec.request import JobFile, PipelineSpec
from gateway.spec.validation import validate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(kind: str) -> list[object]:
    return [
        pytest.param(text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (info, text) in enumerate(FENCE.findall(page.read_text(encoding="utf-8")), 1)
        if info == f"yaml {kind}" or (kind == "job" and info == "yaml" and re.search(r"^name:", text, re.MULTILINE))
    ]


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_generated_tables_are_current() -> None:
    result = CliRunner().invoke(generate.main, ["--check"], catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("name", generate.TABLES)
def test_every_table_is_on_a_page(name: str) -> None:
    assert any(f"<!-- generated: {name} -->\n|" in prose(page) for page in PAGES)


def test_check_reports_a_stale_page_and_leaves_it(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(generate, "DOCS", tmp_path)
    page, stale = tmp_path / "page.md", "Before\n<!-- generated: commands -->\nold\n<!-- end -->\nAfter\n"
    page.write_text(stale)
    assert CliRunner().invoke(generate.main, ["--check"]).exit_code == 1
    assert page.read_text() == stale
    assert CliRunner().invoke(generate.main).exit_code == 0
    assert page.read_text() == stale.replace("old\n", generate.command_table())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page: Path) -> None:
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


@pytest.mark.parametrize("text", blocks("job"))
def test_job_files_are_valid(text: str) -> None:
    document = parse_document(text, "example")
    validate(PipelineSpec if "jobs" in document.data else JobFile, document)


@pytest.mark.parametrize("text", blocks("personal"))
def test_personal_files_are_valid(text: str, tmp_path: Path) -> None:
    (path := tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    has_site = with_own_settings(Site(), Document(None), path)[0] != Site()
    config = Config(tmp_path, personal_file=path)
    if text.startswith("registries:"):
        assert config.registries != Config(tmp_path, personal_file=tmp_path / "none").registries
    else:
        assert read_clusters(path).over_ssh or (has_site and config.personal.data)


@pytest.mark.parametrize("text", blocks("site"))
def test_site_files_are_valid(text: str, tmp_path: Path) -> None:
    (path := tmp_path / "site.yaml").write_text(text, encoding="utf-8")
    read_site(path)


def test_the_python_table_names_every_method_and_argument() -> None:
    table = prose(ROOT / "docs/python.md").partition("| Method | Returns |")[2].partition("\n\n")[0]
    rows = {name: row for row in table.splitlines() for name in re.findall(r"`(\w+)[`(]", row.partition(" | ")[0])}
    methods = {name: method for name, method in inspect.getmembers(Gateway, callable) if not name.startswith("_")}
    assert rows.keys() == methods.keys()
    for name, method in methods.items():
        arguments = inspect.signature(method).parameters.keys() - {"self", "options"}
        assert arguments <= set(re.findall(r"\w+", rows[name])), name


def test_the_lifecycle_page_names_every_state_and_reason() -> None:
    assert [each for each in (*State, *Reason) if f"`{each}`" not in prose(ROOT / "docs/lifecycle.md")] == []


def test_the_readme_links_every_page() -> None:
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in prose(PAGES[0])] == []


def test_examples_are_found() -> None:
    assert blocks("job")
    assert blocks("site")


def test_the_architecture_page_has_the_phases_of_the_protocol() -> None:
    assert re.findall(r"^\| `([A-Z_]+)` \|", prose(ROOT / "docs/architecture.md"), re.MULTILINE) == [
        each.name for each in Phase
    ]


def test_the_manual_fits_in_an_evening() -> None:
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) < 30_000
