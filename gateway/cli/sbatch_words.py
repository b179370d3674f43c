"""Lets a command line that was written for sbatch stand, but for its first word."""

from difflib import get_close_matches
from pathlib import Path

import click

from gateway.cli.overrides import TakesArgs

# Our hidden flags of these names are about one worker. For a script they keep sbatch's meaning.
_SBATCHS_OWN = ("--gpus", "--nodes", "--mem")


class TakesScript(TakesArgs):
    """Before a script, options that are not ours are sbatch's. After it, they begin the script's own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {name: getattr(each, "is_flag", False) for each in self.get_params(ctx) for name in each.opts}
        ours, sbatchs = _sorted_out(args, {name: is_flag for name, is_flag in flags.items() if name.startswith("-")})
        ctx.meta["sbatch_options"] = sbatchs
        return super().parse_args(ctx, ours)


def _sorted_out(args: list[str], is_flag: dict[str, bool]) -> tuple[list[str], list[str]]:
    """Returns the words for Click, and those for sbatch. Without a script, all are Click's."""
    groups: list[list[str]] = []
    at = 0
    while at < len(args) and args[at].startswith("-") and args[at] not in ("-", "--"):
        groups.append(args[at : at + (_our_words(args[at], is_flag) or _sbatchs_words(args[at]) or 1)])
        at += len(groups[-1])
    if at >= len(args) or args[at] == "--" or not _may_be_script(args[at]):
        return args, []
    ours, sbatchs = list[str](), list[str]()
    for group in ([{"-W": "--wait"}.get(first, first), *rest] for first, *rest in groups):
        is_sbatchs = not _our_words(group[0], is_flag) or (
            args[at] != "-" and group[0].partition("=")[0] in _SBATCHS_OWN
        )
        (sbatchs if is_sbatchs and _sbatchs_words(group[0]) else ours).extend(group)
    return [*ours, args[at], *_with_own_arguments(args[at + 1 :], is_flag)], sbatchs


def _with_own_arguments(words: list[str], is_flag: dict[str, bool]) -> list[str]:
    at = 0
    while at < len(words) and (count := _our_words(words[at], is_flag)):
        at += count
    if at >= len(words) or words[at] == "--":
        return words
    name = words[at].partition("=")[0]
    if name.startswith("--") and (get_close_matches(name, is_flag, cutoff=0.85) or _is_sbatchs(name)):
        raise click.UsageError(
            f"{name} may be meant for the job or for its script. Put it before the script, or after --."
        )
    return [*words[:at], "--", *words[at:]]


def _our_words(word: str, is_flag: dict[str, bool]) -> int:
    name = word.partition("=")[0] if word.startswith("--") else word[:2]
    return 0 if name not in is_flag else 1 if is_flag[name] or name != word else 2


def _sbatchs_words(word: str) -> int:
    from gateway.spec.directives import words_of_option

    return words_of_option(word)


def _is_sbatchs(name: str) -> bool:
    from gateway.spec.directives import KNOWN_OPTIONS

    return name[2:] in KNOWN_OPTIONS


def _may_be_script(file: str) -> bool:
    """A pipe can be read only once, so it gets the benefit of the doubt."""
    if file.endswith((".yaml", ".yml", ".json")):
        return False
    from gateway.spec.document import is_script, read_bytes

    return not Path(file).is_file() or is_script(read_bytes(Path(file)), file)
