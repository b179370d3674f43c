import json
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.images.builds import write_host_files
from gateway.images.recipe import Recipe, Step
from gateway.plan.planner import plan_run
from gateway.site.config import Config
from gateway.spec.request import read_request
from gateway.util.files import TEMPLATES
from tests.unit.properties import examples


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def recipe_of(**fields):
    (plan,) = plan_run(read_request({"name": "a", **fields}), Config.load())
    return plan.recipe


def test_the_files_that_pip_and_conda_read():
    listed = "numpy>=1 # ./no\n-r more.txt\n-c ../pins.txt\n./w/a-1-py3-none-any.whl ; os_name=='posix'\nb @ file:pkg\n"
    write(
        {"r/all.txt": listed + "git+https://example.org/c/d\n-i https://example.org/simple\ne==1 \\\n --hash=sha256:0"}
    )
    write({"r/more.txt": "-r all.txt", "pins.txt": "", "w/a-1-py3-none-any.whl": "", "w/other": "", "extra.txt": ""})
    write(
        {
            "pkg/setup.py": "",
            "pkg/.gitignore": "*.log",
            "pkg/a.log": "",
            "env.yml": "dependencies: [pip: [-r extra.txt]]",
        }
    )
    recipe = recipe_of(image="busybox", build={"requirements": "r/all.txt", "conda": "env.yml"})
    expected = "env.yml extra.txt pins.txt pkg pkg/.gitignore pkg/setup.py r/all.txt r/more.txt w/a-1-py3-none-any.whl"
    assert recipe.files == tuple(expected.split())
    assert str(Path.cwd()) not in "".join(step.code for step in recipe.steps)


def test_an_editable_package_is_installed_at_its_own_path():
    write({"setup.py": "", "a.py": "", "__pycache__/a.pyc": ""})
    recipe = recipe_of(image="busybox", build={"pip": "-e .[test]"})
    assert (recipe.files, recipe.editable) == ((".", "setup.py"), (".",))
    assert f"lend_project {Path.cwd()} .\n" in recipe.steps[1].code


def test_a_definition_names_its_bases_and_files():
    first = "Bootstrap: docker\nFrom: a:{{ V }}\nStage: one\n%arguments\n V=1\n%files\n d /d\n # none\n"
    first += "%post\n bootstrap: no\n"
    write({"app.def": first + "Bootstrap: docker\nRegistry: example.org\nFrom: b\n%files from one\n /x\n", "d/e/f": ""})
    recipe = recipe_of(build={"definition": "app.def"})
    assert ([base.text for base in recipe.bases], recipe.files) == (["a:1", "example.org/b"], ("d", "d/e", "d/e/f"))


def test_a_definition_starts_with_its_header(errors_of):
    write({"app.def": "%post\n x\nBootstrap: docker\nFrom: a"})
    assert "has no header" in errors_of("name: a\nbuild: {definition: app.def}", bare=True)[0]


def test_a_nul_character_in_a_definition_is_refused(errors_of):
    write({"app.def": "Bootstrap: docker\nFrom: a\n%files\n a\0/* /x"})
    assert "holds a NUL character" in errors_of("name: a\nbuild: {definition: app.def}", bare=True)[0]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("build: {requirements: gone.txt}", "job.yaml:1: build.requirements: work/gone.txt is not a file"),
        ("build: {requirements: r.txt}", "work/r.txt:2: work/gone does not exist"),
        ("build: {conda: r.txt}", 'lists no "dependencies"'),
        ("build: {dockerfile: Dockerfile}", "job.yaml:3: image: has no use beside Dockerfile"),
        ("build: {args: {A: b}}", "job.yaml:1: build.args: is for a dockerfile or a definition"),
    ],
)
def test_a_faulty_build(errors_of, text, error):
    write({"r.txt": "a\n./gone", "Dockerfile": "FROM a"})
    (line,) = errors_of(text)
    assert error in line


def test_the_strongest_layer_decides_between_an_image_and_a_dockerfile(spec_of, personal_file, errors_of):
    write({"Dockerfile": "FROM a\nARG CUDA"})
    personal_file.write_text("image: busybox\nbuild: {pip: [a]}")
    text = "name: a\nbuild: {dockerfile: Dockerfile}"
    spec = spec_of(text, {"build": {"args": {"CUDA": "1"}}}, bare=True)
    assert (spec.image, spec.build.pip, spec.build.dockerfile) == (None, [], "Dockerfile")
    assert spec_of(text, {"image": "other"}, bare=True).build is None
    assert 'Did you mean "CUDA"?' in errors_of(text, {"build": {"args": {"CUDAA": "1"}}}, bare=True)[0]


def test_only_mirrors_reach_a_build(monkeypatch, tmp_path):
    write(
        {tmp_path / "pip.conf": "[global]\nextra-index-url = https://a:b@c/d\n  /wheels\nuser = true", "ca.pem": "pem"}
    )
    for name, value in {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "PIP_CERT": "ca.pem", "TOKEN": "x"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    write_host_files(tmp_path, "")
    assert "://a:b@\n" in (tmp_path / "logins").read_text()
    script = (tmp_path / "host/variables.sh").read_text()
    assert "export PIP_EXTRA_INDEX_URL=https://a:b@c/d\n" in script
    assert "export PIP_CERT=/gateway/host/PIP_CERT\n" in script
    assert (tmp_path / "host/PIP_CERT").read_text() == "pem"
    assert not any(name in script for name in ("TOKEN", "PIP_USER"))


def test_every_password_that_a_build_meets_is_masked(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_INDEX_URL", "https://ana:p%40ssword@a.test/simple")
    monkeypatch.setenv("UV_INDEX_LAB_PASSWORD", "by-itself")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "https://b.test/t/conda-token")
    monkeypatch.setenv("ftp_proxy", "http://a:b@c.test")
    command = "x" * 85 + " https://a-git-token@d.test ssh://gituser@e.test"
    steps = recipe_of(image="busybox", build={"run": [command]}).as_script()
    write_host_files(tmp_path, steps)
    script = (TEMPLATES / "runtime/worker/mask.sh").read_text()
    script += 'while IFS= read -r -d "" each; do gw_add_secret "$each"; done <"$0"; gw_mask'
    said = "//ana:p%40ssword@a p@ssword by-itself conda-token http://a:b@c a-git-token gituser"
    done = subprocess.run(["bash", "-c", script, tmp_path / "passwords"], input=said, capture_output=True, text=True)
    assert done.stdout == "//***@a *** *** *** http***c *** gituser"
    assert " https://***@d" in steps.partition("\nrun ")[0]


def test_a_build_argument_in_a_login_is_masked(tmp_path):
    Path("Dockerfile").write_text("FROM busybox\nARG PAT HF_TOKEN VERSION\nRUN git clone https://me:${PAT}@a.test/x")
    arguments = {"PAT": "first-value", "HF_TOKEN": "second-value", "VERSION": "third-value"}
    write_host_files(tmp_path, recipe_of(build={"dockerfile": "Dockerfile", "args": arguments}).as_script())
    hidden = (tmp_path / "passwords").read_text().split("\0")
    assert [value in hidden for value in arguments.values()] == [True, True, False]


SETTINGS = {"User": "app", "WorkingDir": "/app", "Shell": ["/bin/bash", "-c"], "Cmd": ["a: {b"]}
NESTED = {
    "Labels": {"User": "label", 'a"WorkingDir': "}", "b\\": '},"Shell":["no"]', "Cmd": ""},
    "Volumes": {"WorkingDir": {}},
    "Healthcheck": {"Test": ["CMD", "no"], "Retries": 3},
    "Entrypoint": None,
}


@pytest.mark.parametrize("config", [SETTINGS | NESTED, NESTED | SETTINGS], ids=["labels last", "labels first"])
@pytest.mark.parametrize("form", [{"separators": (",", ":")}, {"indent": 2}], ids=["compact", "indented"])
def test_labels_neither_hide_nor_pass_for_settings(config, form):
    script = (TEMPLATES / "runtime/container/image_config.sh").read_text() + 'gw_parse_image_config "$0"; printf "%s|" '
    script += " ".join(f'"${{gw_image_{name}[@]}}"' for name in ("user", "workdir", "shell", "entrypoint", "cmd"))
    done = subprocess.run(["bash", "-c", script, json.dumps(config, **form)], capture_output=True, text=True)
    assert done.stdout == "app|/app|/bin/bash|-c|a: {b|"


def test_an_image_that_an_earlier_builder_made_is_not_found_in_the_cache():
    steps = (Step("", "finish"),)
    assert Recipe("a", steps, (), Path(), ()).key() != sha256(b'[["finish"], [], [], null]').hexdigest()[:24]


@examples(60)
@given(
    st.lists(st.text(st.sampled_from("\\\"'/u0026x5cn%$\n\r\t\x01é\u2028&[],: ")), min_size=1),
    st.sampled_from(["C", "C.UTF-8"]),
)
def test_the_shell_reads_and_writes_an_images_json(values, locale):
    config = json.dumps({"Env": values, "Labels": {"User": "label"}}, ensure_ascii=False)
    config = config.replace("&", "\\u0026").replace("\u2028", "\\u2028")
    names = ("runtime/container/image_config.sh", "images/build.sh")
    library = "".join((TEMPLATES / name).read_text() for name in names)
    script = library + 'gw_parse_image_config "$1"; echo "[$(as_json "$gw_image_user" "${gw_image_env[@]}")]"'
    done = subprocess.run(["bash", "-c", script, "-", config], capture_output=True, env={"LC_ALL": locale}, check=True)
    assert json.loads(done.stdout) == ["", *values]
