import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.slurm import values
from tests.unit.properties import examples


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (values.moment, "1700000000", 1700000000),
        (values.seconds, "01:02.500", 62.5),
        (values.megabytes, "1048576", 1),
        (values.megabytes, "1.5G", 1536),
        (values.exit_status, "0:9", (0, 9)),
        (values.exit_status, "768", (3, None)),
        (values.exit_status, "139", (0, 11)),
        (values.indexes, "3", (3,)),
        (values.indexes, "[4-6%2]", (4, 5, 6)),
        (values.indexes, "1,5-11:3", (1, 5, 8, 11)),
        (values.indexes, "[1,3,5,...]", None),
        (values.hostnames, "n[09-10,7],r[1-2]g[1]", ("n09", "n10", "n7", "r1g1", "r2g1")),
        (values.hostnames, "n1 n2, n3", ("n1", "n2", "n3")),
        (values.hostnames, "None assigned", ()),
        (values.resources, "cpu=2,mem=4G,gres/gpu=1", {"cpu": 2, "mem": 4096, "gres/gpu": 1}),
        (values.billing_weights, "CPU=1.0,Mem=0.25G", {"cpu": 1, "mem": 0.25 / 1024}),
        (values.gpus, "gpu:a100:2(S:0,1),shard:8,gpu:1", {"a100": 2, "": 1}),
    ],
)
def test_notation(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize("text", ["", "None", "Unknown", "N/A", "UNLIMITED", "Partition_Limit"])
def test_words_read_as_unknown(text):
    parsers = (values.number, values.moment, values.seconds, values.megabytes, values.indexes)
    assert [*(parse(text) for parse in parsers), *values.exit_status(text)] == [None] * 7


def test_a_list_of_more_nodes_than_any_cluster_has_is_cut_short():
    assert len(values.hostnames("r[1-9999]n[1-9999],gpu1")) == 100_000


@examples(150)
@given(st.text("019²٣:-.,[]%=()GKgpu/ \n", max_size=10))
def test_no_parser_raises(text):
    for name in ("moment", "seconds", "megabytes", "exit_status", "indexes", "hostnames", "resources", "gpus"):
        getattr(values, name)(text)
    values.billing_weights(text)


@examples(50)
@given(st.integers(0, 10**8))
def test_durations_round_trip(total):
    assert values.seconds(f"{total // 86400}-{total // 3600 % 24:02}:{total // 60 % 60:02}:{total % 60:02}") == total


@examples(50)
@given(st.lists(st.builds(range, st.integers(0, 50), st.integers(51, 120), st.integers(1, 9)), min_size=1, max_size=4))
def test_array_ranges_round_trip(ranges):
    text = ",".join(f"{tasks[0]}-{tasks[-1]}:{tasks.step}" for tasks in ranges)
    assert values.indexes(f"[{text}%2]") == tuple(task for tasks in ranges for task in tasks)
