import subprocess
from dataclasses import replace

import pytest

from gateway.admin import accounting
from gateway.admin.accounting import Ledger, parse_tokens
from gateway.errors import GatewayError, InputError
from gateway.site.model import Site
from gateway.slurm.tools import SlurmTools
from gateway.submission.budgets import budget_of
from tests.unit.admin.clusters import MIXED, configured
from tests.unit.cli.test_app import run

SITE = Site.model_validate({"projects": {"Vision lab": "ML", "arts": "ml", "free": {}, "old": "gone"}})
LEDGER = Ledger(SITE, SlurmTools(), MIXED.settings, MIXED.associations)


@pytest.mark.parametrize(("text", "minutes"), [("5000", 300_000), ("2.5", 150), ("0", 0), ("None", None)])
def test_tokens(text, minutes):
    assert parse_tokens(text) == minutes


@pytest.mark.parametrize("text", ["", "-1", "1,000", "1e3", "nan", "0.001", "9" * 20])
def test_bad_tokens(text):
    with pytest.raises(InputError):
        parse_tokens(text)


def test_what_is_shown():
    def shown(*selection):
        return [each.user or each.account for each in LEDGER.select(*selection)]

    assert shown(None, None) == ["science", "ml", "arts"]
    assert shown("Vision lab", None) == ["ml", "ana"]
    assert shown(None, "ana") == ["ana"]


@pytest.mark.parametrize(
    ("name", "user", "words"),
    [
        ("scince", None, 'Did you mean "science"?'),
        ("free", None, "has no account"),
        ("old", None, "which Slurm does not have"),
        ("ml", "bo", "sacctmgr add user bo account=ml"),
    ],
)
def test_unknown_names(name, user, words):
    with pytest.raises(InputError) as caught:
        LEDGER.holders(name, user)
    assert words in str(caught.value)


def test_an_account_of_which_slurm_shows_only_a_share():
    with pytest.raises(GatewayError, match="PrivateData hides"):
        replace(LEDGER, known=[each for each in MIXED.associations if each.user]).holders("ml", None)


@pytest.mark.parametrize(
    ("user", "minutes", "words"),
    [
        (None, 60, "account where name=ml cluster=hpc set GrpTRESMins=billing=60"),
        ("ana", None, "user where name=ana account=ml cluster=hpc set GrpTRESMins=billing=-1"),
    ],
)
def test_the_command(user, minutes, words):
    (holder,) = LEDGER.holders("Vision lab", user)
    assert LEDGER.command(holder, minutes) == ["sacctmgr", "--immediate", "modify", *words.split()]


def test_a_budget_lists_its_projects_whatever_the_case_of_their_account():
    (holder,) = LEDGER.holders("ml", None)
    assert budget_of(holder, SITE).projects == ["Vision lab", "arts"]


def test_cautions():
    ledger = replace(LEDGER, settings=configured(PriorityDecayHalfLife="7-00:00:00").settings)
    used, refills = ledger.cautions("ml", ledger.holders("ml", "ana"), 60)
    assert used.startswith("2 tokens are already used")
    assert refills.startswith("usage halves every 7d")
    (ambiguous,) = ledger.cautions("arts", ledger.holders("arts", None), None)
    assert 'The project of that name charges "ml"' in ambiguous


@pytest.mark.parametrize(
    ("status", "said", "exit_code", "words"),
    [
        (1, "Error with request: Access/permission denied", 1, "does not let"),
        (1, "Nothing modified", 1, "Most likely Slurm does not let"),
        (1, "error: Sending PersistInit msg: Connection refused", 69, "slurmdbd did not answer"),
        (1, "Unknown option", 1, "sacctmgr refused: Unknown option"),
        (0, "", 75, "does not enforce it yet"),
    ],
)
def test_a_change_that_does_not_take(monkeypatch, status, said, exit_code, words):
    monkeypatch.setattr(SlurmTools, "run", lambda *_, **__: subprocess.CompletedProcess([], status, "", said))
    monkeypatch.setattr(accounting.CommandsBackend, "associations", lambda _: MIXED.associations)
    monkeypatch.setattr(accounting, "_CONFIRMING_PAUSES", (0, 0))
    with pytest.raises(GatewayError, match=words) as caught:
        LEDGER.apply(LEDGER.holders("ml", None)[0], 60)
    assert caught.value.exit_code == exit_code


@pytest.mark.parametrize("arguments", [["--apply"], ["ml", "--apply"], ["--set", "1"], ["ml", "1", "--set", "2"]])
def test_usage_errors(arguments):
    assert run("admin", "budget", *arguments).returncode == 2
