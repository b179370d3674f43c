"""A build of a recipe. It may use the proxies, mirrors and certificates of the user's shell, but keeps none."""

import configparser
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path
from urllib.parse import unquote

import yaml

from gateway.errors import GatewayError, InputError
from gateway.images.cache import Image
from gateway.images.package_files import files_of_package
from gateway.images.recipe import LOGIN, Recipe
from gateway.images.work import OWN_LINE, STEP_LINE, Work, assignments, lack_of_room, library
from gateway.store.folders import text_if_any
from gateway.store.secrets import SHORTEST_MASKED
from gateway.util.files import copy_entry

_LAST_LINES = 20
_LARGEST_CODE = 10 << 20
_SEEN_AT = "/gateway/host"
_VARIABLES = re.compile(
    r"(?i:(https?|ftp|all|no)_proxy|npm_config_registry)|GOPROXY|HF_ENDPOINT|(CONDA|MAMBA)_(CHANNEL_ALIAS|SSL_VERIFY)"
    r"|PIP_(INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|TRUSTED_HOST|PROXY|(DEFAULT_)?TIMEOUT|RETRIES|(CLIENT_)?CERT)"
    r"|UV_(INDEX\w*|EXTRA_INDEX_URL|DEFAULT_INDEX|INSECURE_HOST|NATIVE_TLS|HTTP_TIMEOUT|PYTHON_INSTALL_MIRROR)"
    r"|SSL_CERT_FILE|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO|NODE_EXTRA_CA_CERTS"
)
_CONDA_TOKEN = re.compile(r"/t/([\w-]+)")
_CERTIFICATES = re.compile(r".*(CERT|CERT_FILE|CERTS|CA_BUNDLE|CAINFO|SSL_VERIFY)")
_CONDA_KEYS = ("channel_alias", "channels", "default_channels", "custom_channels", "mirrored_channels", "proxy_servers")
_PIP_FILES = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")
_CONDA_FILES = ("/etc/conda/.condarc", "/etc/conda/condarc", "~/.config/conda/.condarc", "~/.condarc", "~/.mambarc")
_PIXI_FILES = ("~/.pixi/config.toml", "~/.config/pixi/config.toml", "/etc/pixi/config.toml")
_CURES = {
    "exec format error|image's architecture": "Set pulls.as_job, with a pulls.queue of the image's architecture.",
    "(chown|ownership|setgroups|setuid).*(invalid argument|not permitted)": (
        "The step needs more than one user. Ask the admin for a line in /etc/subuid, or choose a base image "
        "in which this host's fakeroot command runs."
    ),
}


def build_work(recipe: Recipe, key: str, bases: Sequence[Image], target: Path, folder: Path, downloads: Path) -> Work:
    """Fills `folder` with the steps, and with a copy of all that they read."""
    steps = recipe.as_script()
    write_host_files(folder, steps)
    (copy := folder / "context").mkdir()
    for name in filterfalse(os.path.isabs, sorted({*recipe.files, *_code_of_editable(recipe)})):
        original = recipe.context / name
        copy_entry(original.resolve() if recipe.follows_links else original, copy / name)
    if recipe.key(copy) != key:
        raise InputError(f"Files in {recipe.context} changed while they were copied for the build. Try again.")
    (folder / "steps.sh").write_text(steps, "utf-8", "surrogateescape")
    code = library(
        "runtime/container/image_config.sh", "runtime/data/source.sh", "images/build.sh", "images/packages.sh"
    )
    code += assignments(source=recipe.name, recipe=folder, origin=recipe.context, downloads=downloads)
    code += assignments(bases=[base.path for base in bases])
    code += 'source "$recipe/steps.sh" || exit\n'
    size = sum(base.path.stat().st_size for base in bases if base.path.is_file())
    pull_jobs = [base.pull_job for base in bases if base.pull_job]
    return Work("build", recipe.name, target, size, code, partial(_failure, recipe.name), after_jobs=pull_jobs)


def _code_of_editable(recipe: Recipe) -> Iterator[str]:
    """A larger file is data, which no build reads."""
    for package in recipe.editable:
        for file in files_of_package(recipe.context / package, recipe.left_out):
            if file.lstat().st_size <= _LARGEST_CODE:
                yield str(file.relative_to(recipe.context))


def _failure(name: str, lines: list[str]) -> GatewayError:
    steps = [index for index, line in enumerate(lines) if line.startswith(STEP_LINE)]
    at = f" at step {lines[steps[-1]].removeprefix(STEP_LINE)}" if steps else ""
    of_last_step = lines[steps[-1] + 1 :] if steps else lines
    last = [f"  {line.removeprefix(OWN_LINE)[:300]}" for line in of_last_step[-_LAST_LINES:]]
    said = "\n".join(last)
    cures = (cure for pattern, cure in _CURES.items() if re.search(pattern, said, re.IGNORECASE))
    cure = lack_of_room(said, lines) or next(cures, "Nothing was submitted. Mend that step, and try again.")
    return GatewayError("\n".join([f"The build of {name} failed{at}", *last, cure]))


def write_host_files(recipe: Path, steps: str) -> None:
    """Fills `host` in the recipe's folder, and lists the passwords that the build may meet there or in its steps."""
    folder = recipe / "host"
    folder.mkdir()
    variables = {name: value for name, value in (*_pip_settings(), *os.environ.items()) if _VARIABLES.fullmatch(name)}
    for name, value in list(variables.items()):
        if _CERTIFICATES.fullmatch(name) and os.path.isfile(file := os.path.expanduser(value)):
            shutil.copyfile(file, folder / name)
            variables[name] = f"{_SEEN_AT}/{name}"
        elif re.fullmatch(r"PIP_(\w*INDEX_URL|FIND_LINKS)", name):
            # A folder of the host's is not there in the build.
            variables[name] = " ".join(word for word in value.split() if word.startswith(("http://", "https://")))
    # apt gives up its privileges to download, which a root without subordinate ids cannot.
    (folder / "apt.conf").write_text('APT::Sandbox::User "root";\n')
    variables["APT_CONFIG"] = f"{_SEEN_AT}/apt.conf"
    if conda := _conda_settings():
        (folder / "condarc").write_text(conda)
        variables["CONDARC"] = f"{_SEEN_AT}/condarc"
    (folder / "pixi").mkdir()
    pixi = next(filter(None, (text_if_any(os.path.expanduser(file)) for file in _PIXI_FILES)), "")
    (folder / "pixi/config.toml").write_text(pixi, encoding="utf-8")
    script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items() if value)
    (folder / "variables.sh").write_bytes(os.fsencode(script))
    settings = " ".join([*variables.values(), conda, pixi])
    logins = sorted(set(LOGIN.findall(settings)))
    (recipe / "logins").write_bytes(os.fsencode("".join(f"://{login}@\n" for login in logins)))
    passwords = {value for name, value in variables.items() if name.endswith("_PASSWORD")}
    passwords.update(_CONDA_TOKEN.findall(settings), _passwords_in(f"{settings} {steps}"), _hidden_arguments(steps))
    (recipe / "passwords").write_bytes(os.fsencode("".join(f"{each}\0" for each in sorted(passwords))))


def _passwords_in(text: str) -> Iterator[str]:
    """Each whole login counts too, since it may be a token, or its password too short to be masked alone."""
    for login in LOGIN.findall(text):
        password = login.partition(":")[2]
        yield from (login, password, unquote(password))
        if password and len(login) < SHORTEST_MASKED:
            yield f"://{login}@"


def _hidden_arguments(steps: str) -> Iterator[str]:
    """Yields the values of the variables that a login is made from, or whose names call them a password or a token."""
    in_logins = set(re.findall(r"\$\{?(\w+)", " ".join(LOGIN.findall(steps))))
    # A step has NAME=VALUE, or NAME "VALUE" for a Dockerfile's ARG and ENV.
    for name, value in re.findall(r"""(\w+)(?:=| (?="))["']?([^\s"'$]+)""", steps):
        if name in in_logins or re.search(r"(?i)(token|password|passwd|secret)$", name):
            yield value


def _pip_settings() -> Iterator[tuple[str, str]]:
    """Yields them under the names of pip's variables."""
    parser = configparser.RawConfigParser(strict=False)
    for file in (*_PIP_FILES, os.environ.get("PIP_CONFIG_FILE", "")):
        with suppress(configparser.Error, UnicodeError):  # pip itself tells the user about such a file.
            parser.read(os.path.expanduser(file))
    for section in filter(parser.has_section, ("global", "install")):
        for key, value in parser.items(section):
            yield f"PIP_{key.upper().replace('-', '_')}", " ".join(value.split())


def _conda_settings() -> str:
    settings = {}
    for file in (*_CONDA_FILES, os.environ.get("CONDARC", "")):
        with suppress(OSError, yaml.YAMLError, AttributeError):
            found = yaml.safe_load(Path(file).expanduser().read_bytes())
            settings.update({key: value for key, value in found.items() if key in _CONDA_KEYS})
    return json.dumps(settings, default=str) if settings else ""
