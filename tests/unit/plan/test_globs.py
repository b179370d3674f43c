"""A glob means the same at submission, where Python matches it, and at the start, where bash does."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from gateway import InputError
from gateway.plan.quoting import shell
from gateway.spec.globs import Glob
from gateway.store.folders import runtime

NAMES = [
    *("a", "b", "ab", "B", "7", "a.fq", "b.fq", ".a", ".b.fq", "é", "aé", "日本", "caf\udce9", "\udcb0", "\udcffa"),
    *("-n", "a b", "a\nb", "a\n", "\\", "a\\b", "[a]", "]", "^", "!", "*", "?", "{a,b}", "$(a)", "a+", "(a|b)", "\x01"),
]
PIECES = [
    *("*", "*", "*", "?", "?", "a", "b", ".", ".fq", "é", "\\", "[", "]", "^", "!", "-", " ", "$", "+", "(", "|", "{"),
    *("[ab]", "[^a]", "[!a]", "[a-b]", "[A-z]", "[]a]", "[!]]", "[\\]", "[é日]", "[a-]", "[*]", "[[]", "[{]", "[.]"),
    *("[[:alpha:]]", "[![:digit:]]", "[[:punct:][:space:]]", "[[:upper:]7]"),
]


def bash(script, locale="C"):
    text = f"{runtime()}\n{script}".encode(errors="surrogateescape")
    result = subprocess.run(["bash"], input=text, env=os.environ | {"LC_ALL": locale}, capture_output=True, check=True)
    assert result.stderr == b""
    return result.stdout.decode(errors="surrogateescape")


def on_a_node(globs, locale):
    lines = (f"gw_late_glob={shell([each.folder, each.prefix, *each.steps])}; gw_match_glob" for each in globs)
    lists = bash("".join(f"{line}; printf '//\\0'\n" for line in lines), locale).split("//\0")
    return [each.split("\0")[:-1] for each in lists[:-1]]


def grow(folder, chance, depth):
    folder.mkdir()
    for name in chance.sample(NAMES, len(NAMES) if depth == 2 else 6):
        kind = chance.random()
        if kind < 0.2 and depth:
            grow(folder / name, chance, depth - 1)
        elif kind > 0.85:
            (folder / name).symlink_to(chance.choice([".", "nowhere", "a", "b", "ab", *[".."] * (depth == 0)]))
        else:
            (folder / name).touch()


def some_pattern(chance):
    def name():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 2))) + chance.choice(["", "*"])

    folders = [chance.choice(["*", "**", "**", ".*", ".", name()]) for _ in range(chance.randint(0, 2))]
    return "/".join([*folders, chance.choice([name()] * 9 + ["**"])]) + chance.choice([""] * 7 + ["/"])


@pytest.mark.parametrize(("seed", "locale"), [(1, "C"), (2, "C.UTF-8"), (3, "C.UTF-8")])
def test_both_matchers_find_the_same_paths_in_the_same_order(seed, locale):
    chance = random.Random(seed)
    grow(Path("tree"), chance, 2)
    patterns = [each for each in (some_pattern(chance) for _ in range(150)) if ".." not in each]
    globs = {pattern: glob for pattern in patterns if (glob := Glob.compile("tree", pattern, "/in/")).can_be_read}
    expected = {pattern: glob.matches() for pattern, glob in globs.items()}
    assert sum(map(bool, expected.values())) > len(globs) / 3
    assert dict(zip(globs, on_a_node(globs.values(), locale), strict=True)) == expected


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*", ["B", "a", "a\\b", "caf\udce9", "d", "gone", "link", "{a,b}", "é"]),
        ("?", ["B", "a", "d", "é"]),
        ("??", []),
        ("caf?", ["caf\udce9"]),
        ("[^a]", ["B", "d", "é"]),
        ("[!a]", ["B", "d", "é"]),
        ("[a-z]", ["a", "d"]),
        ("[[:upper:]é]", ["B", "é"]),
        (".*", [".hidden"]),
        ("a\\*", ["a\\b"]),
        ("[{]a,b}", ["{a,b}"]),
        ("*/", ["d/", "link/"]),
        ("**/x", ["d/x", "link/x"]),
        ("./d/**", ["./d/loop", "./d/x"]),
    ],
)
def test_what_a_pattern_means(pattern, found):
    for name in ("B", "a", "a\\b", "caf\udce9", "é", "{a,b}", "d/x", ".hidden/x"):
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).touch()
    for link, target in {"link": "d", "d/loop": ".", "gone": "nowhere"}.items():
        Path("tree", link).symlink_to(target)
    glob = Glob.compile("tree", pattern)
    assert [glob.matches()] == on_a_node([glob], "C.UTF-8") == [found]


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        ("*.{fq,fa}", "has braces"),
        ("{1..3}/*", "has braces"),
        ("[[:vowel:]]", "no class of characters"),
        ("[z-a]", "no rising range"),
        ("[a-é]", "no rising range"),
        ("[!é]", "only ASCII characters"),
    ],
)
def test_a_pattern_with_no_clear_meaning_is_refused(pattern, error):
    with pytest.raises(ValueError, match=error):
        Glob.compile(".", pattern)


@pytest.mark.skipif(os.getuid() == 0, reason="Root reads every folder.")
@pytest.mark.parametrize("pattern", ["*/*.fq", "**/*.fq", "*/a.fq"])
def test_both_matchers_name_a_folder_that_cannot_be_read(pattern):
    Path("tree").mkdir()
    for name in ("lost+found", "run2"):
        Path("tree", name).mkdir(mode=0)
    glob = Glob.compile("tree", pattern)
    with pytest.raises(InputError, match="tree/run2/, which cannot be read"):
        glob.matches()
    assert set(bash(f"gw_late_glob={shell([glob.folder, '', *glob.steps])}; gw_match_glob 3>&1").split()) == {"run2/"}
    assert Glob.compile("tree", "*/").matches() == ["lost+found/", "run2/"]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_tasks_values_are_json_that_keeps_every_byte(locale):
    chance = random.Random(0)
    odd = (bytes(chance.choices(b'a"\\\t&\x7f\x80\x9f\xa0\xbf\xc0\xc3\xe0\xed\xf0\xf4\xff', k=5)) for _ in range(200))
    values = [*NAMES, "", "😀\u0085", *(each.decode(errors="surrogateescape") for each in odd)]
    script = f"""values={shell(values)}
        for each in "${{values[@]}}"; do gw_escape_for_json "$each"; printf '"%s"\\n' "$text"; done"""
    assert list(map(json.loads, bash(script, locale).encode().split(b"\n")[:-1])) == values
