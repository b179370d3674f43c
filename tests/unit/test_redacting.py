import pytest

from gateway.store.secrets import Secrets
from gateway.views.redacting import Redactor


@pytest.fixture
def redactor(tmp_path):
    return Redactor(Secrets(tmp_path))


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        ("export my_pw=CANARY-a", "CANARY-a"),
        ("true; pw=CANARY-a run", "CANARY-a"),
        ("export LIST=a,CANARY", "a,CANARY"),
        ("export API=$(echo CANARY)", "API=CANARY"),
        ('export HF_TOKEN="${HF_TOKEN:-CANARY}"', "CANARY"),
        ("echo\nDB_PASS='it'\\''s-CANARY' run", "it's-CANARY"),
        ("run --token CANARY --api-key=CANARY2", "CANARY CANARY2"),
        ('curl -H "Authorization: Bearer CANARY" x', "CANARY"),
    ],
)
def test_what_a_command_assigns_is_hidden_there_and_in_its_log(redactor, code, printed):
    assert "CANARY" not in redactor.shell(code) + redactor.log(printed)


def test_what_support_needs_stays(redactor):
    code = "python train.py lr=0.1 --epochs=3"
    said = "WORLD_SIZE=2 but RANK=5. Try CUDA_LAUNCH_BLOCKING=1"
    redactor.learn([("N", "2")])
    assert (redactor.shell(code), redactor.log(f"{said} N=2")) == (code, f"{said} N=***")
