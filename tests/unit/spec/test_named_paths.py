import os
from pathlib import Path

import pytest

from gateway import JobSpec
from gateway.spec.named_paths import read_by_gateway, read_by_job

FILES = ["raw/a.fq", "raw/b.fq", "my data.csv", "conf/a.toml", "out/model.pt", "sub/in.txt", "ref.fa", "img.sif"]


@pytest.fixture(autouse=True)
def _files():
    for name in FILES:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("sheet.csv").write_text("SAMPLE,READS\na,raw/a.fq\nb,/etc/hosts\n")
    os.symlink("ref.fa", "genome")


def fields(**given):
    return JobSpec.model_validate({"name": "job", **given}).given()


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"command": "fit 'my data.csv' --config=conf/a.toml|wc<./ref.fa"}, {"my data.csv", "conf/a.toml", "ref.fa"}),
        ({"command": "cat raw/*.fq; echo $((2 * 3)) . .. / ../work/.."}, {"raw/a.fq", "raw/b.fq"}),
        ({"command": """python -c "open('ref.fa')" """}, {"ref.fa"}),
        ({"command": "cat ref.fa # it's there"}, {"ref.fa"}),
        ({"command": "raw login; conf\n./ref.fa \\\n sub | out -m raw"}, {"ref.fa", "sub"}),
        ({"command": "cat raw/$S.fq $HOME/in.txt", "matrix": {"S": ["a"]}}, {"raw/a.fq"}),
        ({"command": 'for s in a b; do cat "$PWD/raw/${s}.fq"; done'}, {"raw/a.fq", "raw/b.fq"}),
        ({"command": "cd raw && find . -name '*.fq'; cd ../sub/; cat in.txt"}, {"raw/a.fq", "raw/b.fq"}),
        ({"command": "cd ./sub && cat in.txt ../ref.fa"}, {"sub/in.txt", "ref.fa"}),
        ({"command": "cd sub && fit > out/model.pt"}, set()),
        ({"command": ["fit", "raw"], "args": ["genome"]}, {"raw", "genome", "ref.fa"}),
        ({"command": "cat in.txt .", "workdir": "sub"}, {"sub/in.txt"}),
        ({"environment": {"PYTHONPATH": "sub:conf"}, "params": {"REF": "ref.fa"}}, {"sub", "conf", "ref.fa"}),
        ({"matrix": {"F": {"glob": "raw/*.fq"}, "R": ["ref.fa"], "N": {"range": [0, 2]}}}, {*FILES[:2], "ref.fa"}),
        ({"matrix": [{"F": "raw/b.fq"}]}, {"raw/b.fq"}),
        ({"matrix": "sheet.csv"}, {"sheet.csv", "raw/a.fq"}),
        ({"command": "fit --out out/model.pt", "outputs": [{"name": "all", "path": "out"}]}, set()),
        ({"mounts": ["raw:/raw"], "image": "./img.sif"}, set()),
    ],
)
def test_what_a_job_names_for_its_program(given, named):
    assert read_by_job(fields(**given), Path.cwd()) == named


def test_what_is_used_where_it_lies():
    given = fields(mounts=["raw:/raw", "/etc:/e", ".:/all"], image="img.sif", build={"requirements": "sub/in.txt"})
    assert read_by_gateway(given, Path.cwd()) == {"raw", "img.sif", "sub/in.txt"}
    assert read_by_gateway(fields(image="raw"), Path.cwd()) == set()
