from gateway.hydra.launcher import _as_values


def test_overrides_become_variables_that_clash_with_none():
    found = _as_values([["model.lr=0.1", "+PATH=a=b"], ["model_lr=2", "~seed"]])
    assert found == [
        {"model_lr": "0.1", "PATH_": "a=b", "model_lr_": "", "seed": ""},
        {"model_lr": "", "PATH_": "", "model_lr_": "2", "seed": ""},
    ]
