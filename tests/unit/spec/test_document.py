import io
import json

import pytest

from gateway.errors import InputError
from gateway.spec.document import MAX_BYTES, decoded, parse_document, read_stream

TEXT = "name: café 🚀\nresources:\n  cpu: 2\ncommand: |\n  one\n  two\n"
DATA = {"name": "café 🚀", "resources": {"cpu": "2"}, "command": "one\ntwo\n"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def load(raw):
    raw = raw.encode() if isinstance(raw, str) else raw
    return parse_document(decoded(read_stream(io.BytesIO(raw), "f"), "f"), "f")


def refusal(raw):
    with pytest.raises(InputError) as caught:
        load(raw)
    return str(caught.value)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
)
def test_encodings_and_newlines(encoding, newline):
    document = load(TEXT.replace("\n", newline).encode(encoding))
    assert document.data == DATA
    assert document.lines["resources", "cpu"] == 3


@pytest.mark.parametrize("style", [{}, {"indent": "\t"}, {"separators": (",", ":")}, {"ensure_ascii": False}])
def test_json(style):
    assert load(json.dumps(DATA | {"resources": {"cpu": 2}}, **style)).data == DATA


def test_document_markers():
    assert load(f"---\n{TEXT}...\n---\n").data == DATA


def test_own_keys_win_over_merged_ones_and_earlier_anchors_over_later():
    document = load("a: &a {x: a, y: a}\nb: &b {y: b, z: b}\nc: {x: c, <<: [*a, *b]}\nd: *a")
    assert document.data["c"] == {"x": "c", "y": "a", "z": "b"}
    assert document.data["d"] == {"x": "a", "y": "a"}
    assert document.problems == []


def test_repeated_keys():
    assert [str(problem) for problem in load("a: 1\nb:\n  c: 1\n  c: 2\na: 3").problems] == [
        "f:4: b.c: is given twice (also on line 3). Keep one.",
        "f:5: a: is given twice (also on line 1). Keep one.",
    ]


@pytest.mark.parametrize(
    ("raw", "start"),
    [
        (b"a: 1\nb: caf\xe9", "f:2: is not UTF-8 text. Save the file as UTF-8."),
        ("a: 1\nb: \x07", "f:2: holds a control character."),
        ("a: 1\nb: 'open\nc: 2\n", "f:2: is not valid YAML"),
        ("a: 1\n---\nb: 2", "f:3: is a second YAML document."),
        ("a: !!python/name:os.getcwd x", 'f:1: a: starts with "!"'),
        ("a: *b", 'f:1: a: no anchor "&b" ends above this line.'),
        ("a: &a [*a]", 'f:1: a[0]: no anchor "&a" ends above this line.'),
        ("a: {<<: 1}", "f:1: a.<<: can only merge mappings."),
        ("a: {{b}}", "f:1: a: has a list or mapping as a key."),
    ],
)
def test_malformed(raw, start):
    assert refusal(raw).startswith(start)


@pytest.mark.parametrize(
    ("text", "line", "cure"),
    [
        ("a:\n\tb: 1", 2, "Indent with spaces, not tabs."),
        ("```yaml\na: 1\n```", 1, "Remove the ``` lines, which belong to Markdown."),
        ("a:\xa01\nb: 2", 1, "Replace the non-breaking space on this line with a plain one."),
        ("a: 1\nb:\xa02\nc: 3", 2, "Replace the non-breaking space on this line with a plain one."),
    ],
)
def test_damage_from_pasting_is_named(text, line, cure):
    assert refusal(text).startswith(f"f:{line}: is not valid YAML")
    assert refusal(text).endswith(cure)


def test_size_limit():
    assert len(read_stream(io.BytesIO(b"#" * MAX_BYTES), "f")) == 16 * 1024 * 1024
    assert refusal(b"#" * (MAX_BYTES + 1)).startswith("f: is larger than 16 MB.")


def test_nesting_limit():
    assert load("a: " + "[" * 50 + "]" * 50).problems == []
    for depth in (51, 100_000):
        assert refusal("a: " + "[" * depth + "]" * depth).endswith(": is nested more than 50 levels deep. Flatten it.")


def test_nesting_counts_through_aliases():
    text = f"a: &a {'[' * 30}{']' * 30}\nb: {'[' * 30}*a{']' * 30}"
    assert refusal(text) == "f:2: b: is nested more than 50 levels deep. Flatten it."


@pytest.mark.parametrize("text", [BOMB, f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]"], ids=["values", "characters"])
def test_alias_bombs(text):
    assert refusal(text).endswith("holds more than 500,000 values or 16 MB once aliases are expanded. Repeat less.")
