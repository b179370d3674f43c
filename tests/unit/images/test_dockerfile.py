import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import FieldError, InputError
from gateway.images.build_context import BuildContext
from gateway.images.dockerfile import Dockerfile
from gateway.images.syntax import Scope
from gateway.spec.image import parse_image
from gateway.util.files import TEMPLATES
from tests.unit.properties import examples


def recipe_of(text, files=(), target=None, **arguments):
    for name in files:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(files[name] if isinstance(files, dict) else name)
    Path("Dockerfile").write_bytes(text if isinstance(text, bytes) else text.encode())
    context = BuildContext(Path.cwd(), Path("Dockerfile"), ())
    dockerfile = Dockerfile(Path("Dockerfile"), context, arguments, lambda name: parse_image(name, Path()), "amd64")
    return dockerfile.recipe(target)


def calls_of(recipe, name):
    """The arguments of each call of one of build.sh's functions, with only its variables left real."""
    others = "step from_image from_stage finish run copy set_workdir set_user set_cmd set_entrypoint"
    script = (TEMPLATES / "images/build.sh").read_text() + "".join(f"{each}() {{ :; }}\n" for each in others.split())
    script += f"{name}() {{ printf '%s\\0' \"$@\"; printf '\\1'; }}\n{recipe.as_script()}vars=([BASE]=base); steps"
    output = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode()
    return [call.split("\0")[:-1] for call in output.split("\1")[:-1]]


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("$A/${A}x", "a.b.c/a.b.cx"),
        ("'$A' \"$A\" \\$A", "$A a.b.c $A"),
        ('"a\\b\\"$(c)`d`"', 'a\\b"$(c)`d`'),
        ("${NONE:-x y}${A:-z}${A:+p}${NONE:+q}", "x ya.b.cp"),
        ("${EMPTY-x}${EMPTY:-y}${EMPTY+z}", "yz"),
        ("${A%.*} ${A%%.*} ${A#*.} ${A##*.}", "a.b a b.c c"),
        ("${NONE:-${A}'}'}", "a.b.c}"),
        ("100$ $1 $", "100$ $1 $"),
    ],
)
def test_words_expand_alike_here_and_in_the_build(word, value):
    assert Scope({"A": "a.b.c", "EMPTY": ""}, False).expand(word).text == value
    assert calls_of(recipe_of(f'FROM a\nARG A=a.b.c EMPTY=""\nWORKDIR {word}'), "set_workdir") == [[value]]


@examples(60)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\1")))
def test_an_argument_stays_text(value):
    recipe = recipe_of("FROM a\nARG A\nENV B=$A\nUSER ${NONE:-$B}", A=value)
    assert calls_of(recipe, "set_user") == [[value]]


def test_env_takes_both_forms_and_the_values_from_before_its_line():
    recipe = recipe_of('FROM a\nENV A 1  "2"\nENV A=new B=$A C=$BASE\nUSER $A,$B,$C')
    assert calls_of(recipe, "set_user") == [["new,1  2,base"]]


def test_an_entrypoint_drops_only_an_inherited_cmd():
    assert calls_of(recipe_of('FROM a\nENTRYPOINT ["x"]'), "set_cmd") == [[""]]
    assert calls_of(recipe_of('FROM a\nSHELL ["bash", "-lc"]\nCMD y $z\nENTRYPOINT ["x"]'), "set_cmd") == [
        ["bash", "-lc", "y $z"]
    ]


def test_shell_text_runs_in_sh_until_another_shell_is_set():
    recipe = recipe_of('FROM a\nRUN one\nSHELL ["zsh", "-c"]\nRUN two')
    assert calls_of(recipe, "run") == [["/bin/sh", "-c", "one"], ["zsh", "-c", "two"]]


def test_here_documents():
    text = "FROM a\nRUN cat <<-'A' >a && cat << 'B'\n\t# one\n\n\tA\nFROM two \\\nB\nRUN echo '<<C' $((1<<D))\nRUN last"
    assert [call[-1] for call in calls_of(recipe_of(text), "run")] == [
        "cat <<-'A' >a && cat << 'B'\n# one\n\nA\nFROM two \\\nB",
        "echo '<<C' $((1<<D))",
        "last",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(encoding):
    text = "from a\nrun echo é \\\n  b\n"
    assert recipe_of(text.replace("\n", "\r\n").encode(encoding)).key() == recipe_of(text).key()


def test_what_docker_passes_over():
    text = "FROM a\nARG S # Note\nHEALTHCHECK NONE\nCOPY ${S}a.txt /\n"
    recipe = recipe_of(f"{text}RUN --mount=type=secret,id=a --mount=type=cache,target=$BASE/c b", ["a.txt"])
    assert (recipe.files, calls_of(recipe, "lend_cache")) == (("a.txt",), [["base/c", "base/c"]])


def test_only_the_stages_that_are_needed_count():
    text = "ARG V=1\nFROM a:$V AS one\nFROM b AS test\nVOLUME /a\nCOPY gone /\nFROM one\nCOPY --from=c/d:2 /x /"
    assert [base.text for base in recipe_of(text, V="2").bases] == ["c/d:2", "a:2"]


@pytest.mark.parametrize(
    ("ignore", "kept"),
    [
        ("*.md", "a.py d/b.md d/e/c.py"),
        ("**/*.md\n!d/b.md", "a.py d/b.md d/e/c.py"),
        ("./d/\n  # a.py", "a.py z.md"),
        ("*\n!d/e", "d/e/c.py"),
        ("d\n!**/*.py", "a.py d/e/c.py z.md"),
    ],
)
def test_dockerignore(ignore, kept):
    Path(".dockerignore").write_text(f"{ignore}\nDockerfile\n.dockerignore")
    files = recipe_of("FROM a\nCOPY . .", ["a.py", "z.md", "d/b.md", "d/e/c.py"]).files
    assert [name for name in files if os.path.isfile(name)] == kept.split()


def test_a_target_is_built_with_only_what_it_needs():
    text = "FROM a AS first\nFROM b AS other\nFROM first AS release\nFROM c\nCOPY gone /"
    assert [base.text for base in recipe_of(text, target="Release").bases] == ["a"]
    with pytest.raises(FieldError, match='Did you mean "release"'):
        recipe_of(text, target="relase")


def test_onbuild_acts_only_in_a_stage_that_starts_from_its_own():
    text = "FROM a AS base\nONBUILD RUN later\nRUN now\nFROM base\nRUN last"
    assert [call[-1] for call in calls_of(recipe_of(text, target="base"), "run")] == ["now"]
    assert [call[-1] for call in calls_of(recipe_of(text), "run")] == ["now", "later", "last"]


def test_what_a_copy_excludes_does_not_count():
    files = recipe_of("FROM a\nCOPY --exclude=*.md --exclude=**/x d /", ["d/a.md", "d/e/b.md", "d/e/x/c", "d/f"]).files
    assert [name for name in files if os.path.isfile(name)] == ["d/e/b.md", "d/f"]


def test_the_key_follows_what_is_read():
    text = "FROM a\nCOPY *.txt none*.yml /"
    first = recipe_of(text, {"a.txt": "1"}).key()
    assert recipe_of(f"# Note\n{text}", {"a.txt": "1", "b.py": ""}).key() == first
    keys = {first, recipe_of(text, {"a.txt": "2"}).key(), recipe_of(text, {"b.txt": ""}).key()}
    Path("b.txt").chmod(0o755)
    assert len({*keys, recipe_of(text).key()}) == 4


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("STOPSIGNAL SIGNOPE", "STOPSIGNAL: SIGNOPE is not a signal"),
        ("ONBUILD FROM x", "ONBUILD: needs an instruction other than"),
        ("RUM x", "RUM: is not an instruction"),
        ("RUN", "RUN: has nothing after it"),
        ("RUN --mount=type=secret,id=a,required=true x", "RUN: --mount=type=secret cannot be honoured"),
        ("RUN --network=none x", "RUN: --network cannot be honoured"),
        ("ADD https://example.org/a.git /", "ADD: fetches only a file"),
        ("ADD --checksum=md5:0 https://example.org/a /", "ADD: --checksum is not sha256"),
        ("COPY https://example.org/a /", "COPY: cannot fetch a URL"),
        ("COPY gone /", "COPY: gone is not in"),
        ("COPY out /", "COPY: out is a link that leads out"),
        ("COPY $SOMEWHERE /", "COPY: $SOMEWHERE uses a variable that this stage does not set"),
        ("COPY --from=1 a b", "COPY: --from=1 is not an earlier stage"),
        ("COPY --from=later a b\nFROM a AS later\nCOPY --from=0 a b", "COPY: --from=later is not an earlier stage"),
        ("RUN <<A\n A", "RUN: opens a here-document that no line closes"),
        pytest.param("ENV A=" + "${B:-" * 600, "ENV: is nested too deeply", id="nested"),
        ("COPY <<A /a\nA", "COPY: from a here-document"),
        ('ENV A="b', 'ENV: lacks a closing "'),
        ("ENV A=b c", "ENV: c is not NAME=VALUE"),
        ("ENV A=${B/c/d}", "ENV: cannot expand"),
        ("SHELL bash", "SHELL: must be a JSON list"),
        ("FROM --platform=linux/arm64 a", "FROM: asks for linux/arm64"),
        ("FROM $NOTHING", "FROM: $NOTHING is empty"),
    ],
)
def test_a_refusal_names_its_line(line, cause):
    Path("out").symlink_to("/etc/passwd")
    with pytest.raises(InputError) as caught:
        recipe_of(f"FROM a\n\n# Note\nRUN b \\\n  c\n{line}\n")
    assert str(caught.value).startswith(f"Dockerfile:6: {cause}")
