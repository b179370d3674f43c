import csv
import os
import subprocess

from hypothesis import example, given
from hypothesis import strategies as st

from gateway.plan import quoting
from gateway.spec.job import Mount
from tests.unit.properties import examples

AWKWARD = " \t'\"\\$`!#%,:;=*?~(){}[]&|<>-af0é\u2028"
lines = st.text(AWKWARD, max_size=15)
words = st.text(AWKWARD + "\n\r\x01\x1b\x7f", max_size=15)


@examples(60)
@given(st.lists(words, min_size=1, max_size=12))
@example(["", "a\n#SBATCH --x", "\udcff", "\x01a", "\x7f", "[0]=x", "$(echo no)"])
def test_bash_reads_back_words_and_arrays(texts):
    script = f"all={quoting.shell(texts)}\nprintf '%s\\0' \"${{all[@]}}\" {' '.join(map(quoting.shell, texts))}\n"
    output = subprocess.run(["bash"], input=script.encode(), capture_output=True, check=True, env={"PATH": os.defpath})
    assert output.stdout.decode(errors="surrogateescape").split("\0") == [*texts, *texts, ""]
    assert "\r" not in script
    assert "\n#" not in script


def split_directive(line):
    """As `get_argument` in sbatch does: a backslash escapes inside either quote, and a bare # starts a comment."""
    arguments, quote, escaped = [""], None, False
    for character in line:
        if character in " \t\v\f\r" and not quote:
            arguments.append("")
            escaped = False
        elif escaped:
            arguments[-1] += character
            escaped = False
        elif character == "\\":
            escaped = True
        elif character == quote:
            quote = None
        elif not quote and character in "\"'":
            quote = character
        elif not quote and character == "#":
            break
        else:
            arguments[-1] += character
    assert quote is None
    return [argument for argument in arguments if argument]


@examples(150)
@given(lines)
def test_sbatch_reads_back_a_directive(text):
    directive = f"{quoting.option('comment', text)} {quoting.option('hold', True)}"
    assert split_directive(directive) == [f"--comment={text}", "--hold"]


@examples(100)
@given(lines, lines, st.sampled_from(["ro", "rw"]))
def test_a_mount_reads_back_as_csv(source, target, mode):
    text = quoting.bind(Mount.model_construct(source=source, target=target, mode=mode))
    fields = ["type=bind", f"source={source}", f"destination={target}", *(["ro"] if mode == "ro" else [])]
    assert list(csv.reader([text], strict=True)) == [fields]
