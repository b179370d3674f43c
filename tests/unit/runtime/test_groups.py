"""With `by`, a task reads the outputs of a group of its parent's tasks."""

import pytest

from gateway import InputError
from tests.unit.runtime.pipelines import published, reading, step

LANES = {"LANE": list(range(11, 0, -1)), "SAMPLE": ["b", "a"], "KIT": ["x"]}


def test_a_group_is_in_its_parents_order(lab):
    merge = step(
        "merge", 'cat "$IN"/*/out', "results/${{ SAMPLE }}${{ KIT }}", **reading("align", by=["SAMPLE", "KIT"])
    )
    lab.describe(step("align", "printf $SAMPLE$LANE,", matrix=LANES, pack=True), merge)
    lab.night()
    assert published() == {f"{name}x": "".join(f"{name}{lane}," for lane in LANES["LANE"]) for name in "ab"}
    assert [task.values for task in lab.gateway.tasks("merge")] == [{"SAMPLE": name, "KIT": "x"} for name in "ba"]


@pytest.mark.parametrize(
    ("matrix", "pairing", "error"),
    [
        (LANES, {"by": "SAMPEL"}, "has no variable SAMPEL. .*SAMPLE"),
        (LANES, {"by": "SAMPLE", "each": True}, "Keep one"),
        (LANES, {"by": "SAMPLE", "when": "ended"}, "cannot go with"),
        (None, {"by": "SAMPLE"}, "is no sweep"),
        ({"F": {"glob": "*", "when": "start"}}, {"by": "F"}, "not known before it starts"),
    ],
)
def test_a_grouping_that_cannot_be_is_refused(lab, matrix, pairing, error):
    lab.describe(step("align", "true", matrix=matrix), step("merge", "true", **reading("align", **pairing)))
    with pytest.raises(InputError, match=error):
        lab.gateway.validate("seq.yaml")


def test_a_job_with_no_container_publishes_too(lab):
    lab.describe(step("say", "echo $SAMPLE", "results/${{ SAMPLE }}", matrix={"SAMPLE": ["a", "b"]}), image="none")
    assert (lab.night(), published(), lab.night()) == (["say a", "say b"], {"a": "a\n", "b": "b\n"}, [])
