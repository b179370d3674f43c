import re

from gateway.hydra.launcher import _as_values
from gateway.spec.job import JobSpec
from hydra_plugins.gateway_launcher import SETTINGS


def test_the_settings_are_the_job_files_fields():
    schema = JobSpec.model_json_schema()
    not_for_functions = {"args", "command", "keep_alive", "matrix", "params", "reuse", "script", "version"}
    assert SETTINGS.keys() == schema["properties"].keys() - not_for_functions
    for name, inner in SETTINGS.items():
        if section := re.search(r"#/\$defs/(\w+)", str(schema["properties"][name]) if inner else ""):
            assert inner.keys() == schema["$defs"][section[1]]["properties"].keys()


def test_overrides_become_variables_that_clash_with_none():
    found = _as_values([["model.lr=0.1", "+PATH=a=b"], ["model_lr=2", "~seed"]])
    assert found == [
        {"model_lr": "0.1", "PATH_": "a=b", "model_lr_": "", "seed": ""},
        {"model_lr": "", "PATH_": "", "model_lr_": "2", "seed": ""},
    ]
