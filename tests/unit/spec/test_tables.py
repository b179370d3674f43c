"""Tables as people and instruments save them."""

import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.errors import InputError
from gateway.spec.matrix import Matrix
from gateway.spec.tables import gives_tasks, read_table

ILLUMINA = "[Header],,\nRun,trial,\n,,\n[Reads],,\n75,,\n"


def write(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def refusal(content, name="t.csv"):
    with pytest.raises(InputError) as caught:
        read_table(write(content, name))
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("Samples\ntissue;rate\nliver;1\nlung;2", "1 line"),
        ("Samples\ntissue,rate\nliver,1\nlung,2", "1 line"),
        ("Samples,\n,\ntissue,rate\nliver,1\nlung,2", "1 line"),
        ('"Samples, as of March",\ntissue,rate\nliver,1\nlung,2', "1 line"),
        ("Samples, as of March\ntissue,rate\nliver,1\nlung,2", "1 line"),
        ("Samples, as of March\ntissue\trate\nliver\t1\nlung\t2", "1 line"),
        ("Our trial\nExported: 2030-01-31\n\ntissue,rate\nliver,1\nlung,2", "2 lines"),
        ('# a 5" disk, and more\n  # b\ntissue,rate\nliver,1\n#kidney,"3\nlung,2\n# end', "4 lines"),
        ("# samples, March\ntissue,rate\nliver,1\nlung,2", "1 line"),
        ("#tissue,speed\ntissue,rate\nliver,1\nlung,2", "1 line"),
        ("#kidney,3\ntissue,rate\nliver,1\nlung,2", "1 line"),
        ("# made by hand\n#tissue\trate\n#q2:types\tnumeric\nliver\t1\nlung\t2", "2 lines"),
        ("tissue\trate\n#q2:types\tnumeric\nliver\t1\nlung\t2", "1 line"),
        ("# tissue, rate\nliver, 1\nlung, 2", None),
        ("# tissue,rate\nliver,1\nlung,2", None),
        (f"{ILLUMINA}[Data],,\ntissue,rate,\nliver,1,\nlung,2,\n", "5 lines"),
        (f"{ILLUMINA}[BCLConvert_Data]\ntissue,rate\nliver,1\nlung,2\n\n[Cloud_Data]\nid,x\n1,2", "8 lines"),
        (",tissue,rate\n0,liver,1\n1,lung,2", "the unnamed first column"),
        ('"","tissue","rate"\n"a","liver",1\n"b","lung",2', "the unnamed first column"),
        ('"tissue"\t"rate"\n"1"\t"liver"\t1\n"2"\t"lung"\t2', "the unnamed first column"),
        ("#,tissue,rate\n1,liver,1\n2,lung,2", "the unnamed first column"),
        ("Samples\n,tissue,rate\n0,liver,1\n1,lung,2", "1 line and the unnamed first column"),
        (",,\n,tissue,rate\n,liver,1\n,lung,2", None),
        ("tissue,rate\nliver,1,\nlung,2,", None),
        ("tissue,rate\r\r\nliver,1\r\r\nlung,2\r\r\n", None),
        ("```csv\ntissue,rate\nliver,1\nlung,2\n```", "2 lines"),
        ("| tissue | rate |\n|---|--:|\n| liver | 1 |\n| lung | 2 |", "1 line"),
        ('# note\n{"tissue": "liver", "rate": 1}\n#{"tissue": "x"}\n{"rate": 2, "tissue": "lung"}', "2 lines"),
    ],
)
def test_what_surrounds_the_rows_is_skipped_and_counted(text, skipped):
    table = read_table(write(text))
    assert table == {"tissue": ["liver", "lung"], "rate": ["1", "2"]}
    assert table.left_out == (skipped and f"{skipped} of the table skipped")


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("sample-id\tbody site\nm1\tgut", {"sample_id": ["m1"], "body_site": ["gut"]}),
        ("#SampleID\tsite\n#a\tremark\nleft\tgut\nright\tgut", {"SampleID": ["left", "right"], "site": ["gut"] * 2}),
        ("#SampleID\nliver\nlung", {"SampleID": ["liver", "lung"]}),
        ("# my samples\ntissue\nliver", {"tissue": ["liver"]}),
        ("All of our samples\nSAMPLE\nliver", {"SAMPLE": ["liver"]}),
        ("Samples\nname,side\nliver,left", {"name": ["liver"], "side": ["left"]}),
        ("Project,x\nDate,2030\n\na,b,c\n1,2,3\n4,5,6", {"a": ["1", "4"], "b": ["2", "5"], "c": ["3", "6"]}),
        ("id,Dose (mg/kg),16S,_x_\na,1,b,c", {"id": ["a"], "Dose_mg_kg": ["1"], "_16S": ["b"], "_x_": ["c"]}),
        ('{"sample-id": true}', {"sample_id": ["true"]}),
        ('colour,n\n"#f00",#1', {"colour": ["#f00"], "n": ["#1"]}),
        ('note\n"a\n# b"', {"note": ["a\n# b"]}),
        ("FILES\na.fq;b.fq\nc.fq;d.fq", {"FILES": ["a.fq;b.fq", "c.fq;d.fq"]}),
        ("NOTE\na;b\nc", {"NOTE": ["a;b", "c"]}),
        ("SAMPLE\ncontrol\nS1\nS2", {"SAMPLE": ["control", "S1", "S2"]}),
        ("sample_id\nsample_ab\nsample_cd", {"sample_id": ["sample_ab", "sample_cd"]}),
        ("model_type\nmodel_a\nmodel_b", {"model_type": ["model_a", "model_b"]}),
        ("Sample ID\nliver\nlung", {"Sample_ID": ["liver", "lung"]}),
        ("R1,R2\na_R1.fq,a_R2.fq", {"R1": ["a_R1.fq"], "R2": ["a_R2.fq"]}),
        ("kind,n\nsample,1\nblank,2", {"kind": ["sample", "blank"], "n": ["1", "2"]}),
        ("#SampleID\tn\nblank\tNA\nS1\t5", {"SampleID": ["blank", "S1"], "n": ["NA", "5"]}),
        ("Project,x,\nDate,2030,\nname,b,c\nx,1,2", {"name": ["x"], "b": ["1"], "c": ["2"]}),
        (
            "# sample, kind\nliver,ctl\nlung,trt\nskin,trt",
            {"sample": ["liver", "lung", "skin"], "kind": ["ctl", "trt", "trt"]},
        ),
        ("Sample Name\nPatient 1\nPatient 2", {"Sample_Name": ["Patient 1", "Patient 2"]}),
        ("id,conc (µM)\na,1", {"id": ["a"], "conc__M": ["1"]}),
        ("op,n\nmin,5\nmax,5\nmean,5", {"op": ["min", "max", "mean"], "n": ["5"] * 3}),
        ("id,Date/Time\na,01/02/2030", {"id": ["a"], "Date_Time": ["01/02/2030"]}),
        ("x1\n1\n2", {"x1": ["1", "2"]}),
        ("model,lr\nplain,auto\nwide,0.1", {"model": ["plain", "wide"], "lr": ["auto", "0.1"]}),
        ("op,n\nmin,1\nmax,2\nsum,2", {"op": ["min", "max", "sum"], "n": ["1", "2", "2"]}),
        ("rna,n\ntotal,1\npolyA,2\ntotal,3", {"rna": ["total", "polyA", "total"], "n": ["1", "2", "3"]}),
        ("rna,file\npolyA,a.fq\ntotal,b.fq", {"rna": ["polyA", "total"], "file": ["a.fq", "b.fq"]}),
        ("name;rate\na;0,5\nb;1,5", {"name": ["a", "b"], "rate": ["0,5", "1,5"]}),
    ],
)
def test_headings_become_variables_and_rows_stay(text, columns):
    assert read_table(write(text)) == columns


# Each with the table that following the message gives.
@pytest.mark.parametrize(
    ("text", "error", "mended"),
    [
        ("SRR001\nSRR002\nERR003", ':1: "SRR001" looks like a value', "SAMPLE\nSRR001\nSRR002\nERR003"),
        ("# runs of May\nSRR001\nSRR002", ':2: "SRR001" looks like a value', "# runs of May\nRUN\nSRR001\nSRR002"),
        ("a.fq\nbb.fq", ':1: "a.fq" looks like a value', "FILE\na.fq\nbb.fq"),
        ("/data/a\n/data/b", ':1: "/data/a" looks like a value', "DIR\n/data/a\n/data/b"),
        ("0.1\n0.01", ':1: "0.1" looks like a value', "RATE\n0.1\n0.01"),
        ("mouse_a\nmouse_b", ':1: "mouse_a" looks like a value', "MOUSE\nmouse_a\nmouse_b"),
        ("liver,a.fq\nlung,b.fq", ':1: "a.fq" looks like a value', "A,B\nliver,a.fq\nlung,b.fq"),
        (
            "tumor_sample,t.bam\nnormal,n.bam\nblood,b.bam",
            ':1: "t.bam" looks like',
            "id,B\ntumor_sample,t.bam\nx,n.bam",
        ),
        ("my_sample,/d/t\nnormal,/d/n", ':1: "/d/t" looks like a value', "id,B\nmy_sample,/d/t\nnormal,/d/n"),
        ("ctrl_1\nKO_1\nKO_2", ':1: "ctrl_1" looks like a value', "SAMPLE\nctrl_1\nKO_1\nKO_2"),
        ("control,ACGTACGT\ntreated,TTGACCAA", ':1: "ACGTACGT" looks like', "A,B\ncontrol,ACGTACGT\ntreated,TTGACCAA"),
        (
            "Project:,ABC\nOperator:,Ana\nsample,reads\na,a.fq\nb,b.fq",
            ":1: could be the heading, or a title above line 3",
            "#Project:,ABC\n#Operator:,Ana\nsample,reads\na,a.fq\nb,b.fq",
        ),
        ("Run ID,NS_042\nsample,fq1\na,a1.fq\nb,b1.fq", ":1: could be the", "#Run ID,NS_042\nsample,fq1\na,a1.fq"),
        ("Run ID,NS_042\nsample,side\na,left", ":1: could be the heading", "#Run ID,NS_042\nsample,side\na,left"),
        ("A,B\na,10\nb,20\nMean,15", ":4: is an average", "A,B\nMean,15\na,10\nb,20"),
        ("liver,ctrl\nlung,ctrl", ':1: "ctrl" looks like a value', "A,B\nliver,ctrl\nlung,ctrl"),
        ("A,B\na,1\nb,2\nTotal,3", ":4: is a total", "A,B\na,1\nb,2\n#Total,3"),
        ("A,B,C\na,x,1\nb,y,2\n\nGrand total:,,9", ":5: is a total", "A,B,C\nGrand total:,,9\na,x,1\nb,y,2"),
        ('A;B\na;1,5\nb;2\nSum;"3,5"', ":4: is a total", "A;B\na;1,5\nb;2"),
        ("A,B\na,1\nb,2\n,3", ":4: is a total", "A,B\n,3\na,1\nb,2"),
        ("A,B\na,1\n\nExported by Ann,", ":4: looks like a note", "A,B\na,1\n\n#Exported by Ann,"),
        ("A,B\n,mg\na,1", ":2: looks like a row of units", "A,B\n#,mg\na,1"),
        ("A,B\nname,(mg)\na,1", ":2: looks like a row of units", "A,B\na,1\nname,(mg)"),
        ("A,B,C\n1,2,3\n4,5", ':3: ends before the column "C"', "A,B,C\n1,2,3\n4,5,"),
        ("Samples\nA;B\n1;2\n3;4\n5;6;7\n8;9", ':5: "7" is in a column with no name', "Samples\nA;B\n1;2\n3;4"),
        ("id,kind,\na,x,\nb,y,redo\nc,1,", ':3: "redo" is in a column with no name', "id,kind,n\na,x,\nb,y,redo"),
        ('"A","B"\n"x",1,2\n"y",3,4', ":1: has one name fewer", 'name,"A","B"\n"x",1,2\n"y",3,4'),
        ("id,rate\n1,0,5\n2,0,7", ":1: has one name fewer", 'id,rate\n1,"0,5"\n2,"0,7"'),
        ("A,B\n1,2\nA,B\n3,4", ":3: repeats the heading", "A,B\n1,2\n3,4"),
        ("TEXT\nhello, you\nbye, all", ":1: could be the heading, or a title", 'TEXT\n"hello, you"\n"bye, all"'),
        ("CMD\nmake; test\nrun 1; run 2", ":1: could be the heading, or a title", 'CMD\n"make; test"\n"run 1; run 2"'),
        ("Mice\ntissue,side\nliver,left", ":1: could be the heading, or a title", "#Mice\ntissue,side\nliver,left"),
        ("Mice\nname\nliver", ":1: could be the heading, or a title", "#Mice\nname\nliver"),
        ("Cell line\nHeLa\nK562", ":1: could be the heading, or a title", "Cell line_NAME\nHeLa\nK562"),
        ("#tissue,side\nliver,left\nlung,right", ":1: could be the heading, and so", "##a,b\ntissue,side\nlung,right"),
        ("Project,x\nname,n\na,1", ":1: could be the heading, or a title", "#Project,x\nname,n\na,1"),
        ("kind,side\n\nsample,left\nblank,right", ":1: could be the heading", "kind_ID,side\n\nsample,left\nblank,up"),
        ("#old_id,x\nA,B\n1,2", ":1: could be the heading, and so", "##old_id,x\nA,B\n1,2"),
        ("A, B\nx,y\n1,2", ":1: could be the heading, or a title", "A_ID, B\nx,y\n1,2"),
        ("Mice of May\ntissue\nliver", ":1: could be the heading, or a title", "#Mice of May\ntissue\nliver"),
        ("x,y\n1,2\n\nu,v\n3,4", ":4: looks like a second heading", "x,y\n1,2\n\n#u,v\n3,4"),
        ("A,B\na,a.fq\nTotal,1 file", ":3: is a total", "A,B\na,a.fq"),
        ("sample reads\nliver a.fq", ":1: seems to have spaces between its columns", "sample,reads\nliver,a.fq"),
        ("a-b,a b\n1,2", ':1: among the columns\' names, "a-b" and "a b" would both be a_b', "a-b,c\n1,2"),
        ("id,样本\n1,2", ':1: among the columns\' names, "样本" has nothing', "id,B\n1,2"),
        ("\nUID,site\n17,north", ":2: the column UID is set by the shell", "MY_UID,site\n17,north"),
        ('{"RANDOM": 1}', ":1: the column RANDOM is set by the shell", '{"MY_RANDOM": 1}'),
        ("GATEWAY_JOB_ID\nx", ":1: the column GATEWAY_JOB_ID is reserved", "JOB_ID\nx"),
        ('{"A": 1, "A": 2}', ':1: "A" is there twice', '{"A": 1}'),
        ("colour\n#f00", ":1: has no rows", 'colour\n"#f00"'),
        (ILLUMINA, ":1: starts a section, but none is called [Data]", f"{ILLUMINA}[Data]\nA\n1"),
        ("[A_Data]\nA\n1\n[B_Data]\nB\n2", ":4: is a second section", "[A_Data]\nA\n1\n[Data]\nB\n2"),
        (b"PK\3\4\24\0\0\0\10\0\377\376", ": is a workbook", "A\n1"),
        (b"\x1f\x8b\x08\0", ": is compressed", "A\n1"),
    ],
)
def test_a_refusal_has_its_line_its_cause_and_a_cure_that_works(text, error, mended):
    assert refusal(text).startswith(f"t.csv{error}")
    assert read_table(write(mended)).count


@pytest.mark.parametrize(
    ("heading", "row", "rows", "error"),
    [
        ("A", "1", 4_000_000, "t.csv:1002: makes more than 1,000 tasks"),
        (",".join(f"C{each}" for each in range(2000)), "1", 50_000, 't.csv:2: ends before the column "C1"'),
        (",".join(f"C{each}" for each in range(100)), "1" + "," * 99, 80_000, "t.csv:52: brings the table to more"),
        ("A,B", "1," * 4_000_000, 1, "t.csv:2: has more than 20,000 cells"),
    ],
    ids=["long", "short rows", "wide", "one line"],
)
def test_an_oversize_table_is_refused_before_all_of_it_is_parsed(monkeypatch, heading, row, rows, error):
    monkeypatch.setattr("gateway.spec.tables.MAX_CELLS", 5000)
    monkeypatch.setattr("gateway.spec.tables.MAX_TASKS", 1000)
    content = (f"{heading}\n" + f"{row}\n" * rows).encode()
    tracemalloc.start()
    try:
        assert error in refusal(content)
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*',,;\t|"# \n\n\n{[', "id", "a b", "S1", "2", "Total", "[Data]", "\0", "é"])))
def test_any_text_is_a_table_or_a_refusal(pieces):
    try:
        table = read_table(write("".join(pieces)))
    except InputError as error:
        place = error.problems[0].place
    else:
        place = "t.csv"
        assert all(name.isidentifier() and len(values) == table.count > 0 for name, values in table.items())
    assert place.startswith("t.csv")


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("A,B\nx,1\n#y,2\n", {"A": ["x", "#y"], "B": ["1", "2"]}),
        ("sep=;\nA;B;\nx;1;\nTotal\n", {"A": ["x", "Total"], "B": ["1", ""]}),
        ("Samples\nA;B\nx;1\n", {"Samples": ["A;B", "x;1"]}),
        ('{"UID": "x"}', {"UID": ["x"]}),
    ],
)
def test_the_tasks_that_an_earlier_release_read_from_a_table_are_recognised(text, stored):
    assert gives_tasks(write(text), Matrix(stored, zipped=True))
    assert not gives_tasks(write(text.replace("x", "z")), Matrix(stored, zipped=True))
