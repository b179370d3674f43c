"""Reads a Dockerfile as a recipe, with the files of its context that it copies."""

import platform
import posixpath
import re
import signal
import tarfile
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from gateway.errors import FieldError, InputError, Problem, suggest
from gateway.images.build_context import BuildContext, exclusion
from gateway.images.recipe import FINISH, Locate, Recipe, Step, call, require_declared
from gateway.images.syntax import Instruction, Scope, escape_of, instructions_in, literal
from gateway.spec.document import read_text
from gateway.spec.image import ImageReference, architecture_named

_WITHOUT_EFFECT = ("LABEL", "MAINTAINER", "EXPOSE", "HEALTHCHECK")
_FLAGS = {
    "FROM": ("platform",),
    "RUN": ("mount",),
    "COPY": ("from", "chmod", "chown", "link", "exclude"),
    "ADD": ("chmod", "chown", "link", "exclude", "checksum"),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
}


@dataclass(eq=False, kw_only=True)
class _Stage(Scope):
    number: int
    name: str | None = None
    has_cmd: bool = False
    image: ImageReference | None = None
    start: str = ""
    """This code makes its root."""
    label: str = ""
    steps: list[Step] = field(default_factory=list)
    needs: set["_Stage"] = field(default_factory=set)
    triggers: list[Instruction] = field(default_factory=list)
    """ONBUILD has left these for a stage that starts from this one."""
    files: set[str] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)


class Dockerfile:
    """Each instruction's method returns its code for `build.sh`, or raises `ValueError`."""

    def __init__(
        self, file: Path, context: BuildContext, arguments: Mapping[str, str], locate: Locate, architecture: str | None
    ) -> None:
        self.file, self.text = file, read_text(file)
        self.context = context
        self.arguments = arguments
        self.locate = locate
        self.architecture = architecture or architecture_named(platform.machine())
        facts = {"PLATFORM": f"linux/{self.architecture}", "OS": "linux", "ARCH": self.architecture, "VARIANT": ""}
        self.stage = self.preamble = _Stage(number=-1, has_base=False, escape=escape_of(self.text))
        for kind in ("TARGET", "BUILD"):
            self.preamble.known |= {kind + name: value for name, value in facts.items()}
        self.stages: list[_Stage] = []
        self.images: dict[str, _Stage] = {}
        self.declared: set[str] = set()
        self.stage_names: set[str] = set()

    def recipe(self, target: str | None = None) -> Recipe:
        instructions = list(instructions_in(self.text))
        starts = (each.value.lower().split() for each in instructions if each.name == "FROM")
        self.stage_names.update(words[2] for words in starts if words[2:] and words[2] != words[0])
        for instruction in instructions:
            try:
                self._read(instruction)
            except (ValueError, OSError) as error:
                cause = str(error)
                if isinstance(error, OSError):
                    cause = f"{error.filename} cannot be read. List it in .dockerignore."
                self.stage.problems.append(Problem(f"{self.file}:{instruction.line}", instruction.name[:30], cause))
        stages = self._needed_for(target)
        if problems := [problem for stage in dict.fromkeys([self.preamble, *stages]) for problem in stage.problems]:
            raise InputError(*problems)
        if not self.stages:
            raise InputError.at(self.file, 'has no FROM. Start it with a line like "FROM python:3.13-slim".')
        require_declared(self.arguments, self.declared, self.file)
        bases = list(dict.fromkeys(stage.image for stage in stages if stage.image))
        steps = []
        for stage in stages:
            if stage.image:
                stage.start = f'from_image {stage.number} "${{bases[{bases.index(stage.image)}]}}"'
            steps += [Step(stage.label, stage.start), *stage.steps]
        files = sorted({name for stage in stages for name in stage.files})
        return Recipe(str(self.file), (*steps, FINISH), tuple(bases), self.context.folder, tuple(files))

    def _needed_for(self, target: str | None) -> list[_Stage]:
        """As under Docker, no other stage is built. The target comes last."""
        named = {stage.name: stage for stage in self.stages if stage.name}
        if target and target.lower() not in named:
            raise FieldError("target", f'{self.file.name} has no stage "{target}". {suggest(target, named)}')
        last = named[target.lower()] if target else self.stage
        needed, unread = set[_Stage](), [last]
        while unread:
            unread += (new := unread.pop().needs - needed)
            needed |= new
        return [*sorted(needed, key=lambda stage: (stage not in self.images.values(), stage.number)), last]

    def _read(self, instruction: Instruction) -> None:
        name = instruction.name
        methods = {
            "FROM": self._from,
            "ARG": self._arg,
            "ENV": self._env,
            "RUN": self._run,
            "SHELL": self._shell,
            "COPY": self._copy,
            "ADD": self._copy,
            "WORKDIR": self._setting,
            "USER": self._setting,
            "ENTRYPOINT": self._start,
            "CMD": self._start,
            "VOLUME": self._volume,
            "STOPSIGNAL": self._stop_signal,
            "ONBUILD": self._on_build,
        }
        if name == "FROM":
            self.stage = _Stage(number=len(self.stages) + len(self.images), escape=self.preamble.escape)
            self.stages.append(self.stage)
        if instruction.unclosed:
            raise ValueError(
                f"opens a here-document that no line closes. End it with {instruction.unclosed}, unindented."
            )
        if name not in (*methods, *_WITHOUT_EFFECT):
            raise ValueError(f"is not an instruction. Use one of: {', '.join(methods)}.")
        if self.stage is self.preamble and name != "ARG":
            raise ValueError("comes before the first FROM, where only ARG may. Move it down.")
        if not instruction.value:
            raise ValueError("has nothing after it. Complete the line, or remove it.")
        if "\0" in "".join((instruction.value, *instruction.heredocs, *(instruction.as_list() or ()))):
            raise ValueError("holds a NUL character. Remove it.")
        for flag, value in instruction.flags:
            if flag not in _FLAGS.get(name, ()) and f"{flag}={value}" not in ("network=default", "network=host"):
                raise ValueError(f"--{flag} cannot be honoured. Do without it.")
        if name in methods and (code := methods[name](instruction)):
            slow = name in ("RUN", "COPY", "ADD")
            self.stage.steps.append(Step(f"line {instruction.line}: {name} {instruction.value}" if slow else "", code))

    def _from(self, instruction: Instruction) -> str:
        stage, scope = self.stage, self.preamble
        words = scope.split(instruction.value)
        if len(words) not in (1, 3) or (words[1:] and words[1].upper() != "AS"):
            raise ValueError('is not "IMAGE" or "IMAGE AS NAME". Write one of those.')
        image = scope.expand(words[0]).text or ""
        earlier = self._stage_named(image)
        stage.name = words[2].lower() if words[1:] else None
        stage.label = f"FROM {image}"
        wanted = scope.expand(dict(instruction.flags).get("platform", "")).text
        if wanted and architecture_named(wanted.removeprefix("linux/").partition("/")[0]) != self.architecture:
            raise ValueError(
                f"asks for {wanted}, but the queue is {self.architecture}. Remove --platform, or change queue."
            )
        if earlier:
            stage.start = call("from_stage", stage.number, earlier.number)
            stage.needs.add(earlier)
            stage.known = dict(earlier.known)
            # BuildKit lets a stage's arguments through to the stages that start from it.
            stage.steps += [Step("", call("set_arg", *pair)) for pair in earlier.known.items() if pair[1] is not None]
            for trigger in earlier.triggers:
                self._read(trigger)
        elif image == "scratch":
            stage.start = call("from_image", stage.number)
        elif not image:
            raise ValueError(f"{words[0]} is empty. Give it a value under build.args.")
        else:
            stage.image = self.locate(image)
        return ""

    def _stage_named(self, name: str) -> _Stage | None:
        return next(
            (each for each in reversed(self.stages) if each.name == name.lower() and each is not self.stage), None
        )

    def _arg(self, instruction: Instruction) -> str:
        lines = []
        for word in takewhile(lambda word: not word.startswith("#"), self.stage.split(instruction.value)):
            name, equals, default = word.partition("=")
            self.declared.add(_variable_name(name))
            given = self.arguments.get(name, None if equals else self.preamble.known.get(name))
            if given is not None or equals:
                value = self.stage.expand(default) if given is None else literal(given)
                self.stage.known[name] = value.text
                lines.append(f"set_arg {call(name)} {value}")
            else:
                self.stage.unset.add(name)
        return "\n".join(lines)

    def _env(self, instruction: Instruction) -> str:
        words = self.stage.split(instruction.value)
        if "=" not in words[0] and words[1:]:
            words = [f"{words[0]}={instruction.value[len(words[0]) :].strip()}"]
        if stray := [word for word in words if "=" not in word]:
            raise ValueError(f"{stray[0][:40]} is not NAME=VALUE. Quote a value that holds spaces.")
        pairs = {
            _variable_name(self._plain(name)): self.stage.expand(value)
            for name, _, value in (word.partition("=") for word in words)
        }
        self.stage.known.update({name: value.text for name, value in pairs.items()})
        return "set_env " + " ".join(f"{call(name)} {value}" for name, value in pairs.items())

    def _setting(self, instruction: Instruction) -> str:
        return f"set_{instruction.name.lower()} {self.stage.expand(instruction.value)}"

    def _volume(self, instruction: Instruction) -> str:
        """Under Docker each container gets a copy of the folder to write in, as a job gets of its whole image."""
        folders = instruction.as_list() or self.stage.split(instruction.value)
        return "\n".join(f"make_folder {self.stage.expand(folder)}" for folder in folders)

    def _stop_signal(self, instruction: Instruction) -> str:
        text = self._plain(instruction.value).upper()
        known = {key: each.name[3:] for each in signal.Signals for key in (each.name, each.name[3:], str(each.value))}
        if text not in known and not re.fullmatch(r"(SIG)?RTMIN\+([12]?\d|30)", text):
            raise ValueError(f"{text[:40]} is not a signal. Write it like SIGINT.")
        return call("set_stop_signal", known.get(text, text))

    def _on_build(self, instruction: Instruction) -> str:
        trigger = next(instructions_in("\n".join([instruction.value, *instruction.heredocs])), None)
        if trigger is None or trigger.name in ("FROM", "ONBUILD"):
            raise ValueError("needs an instruction other than FROM or ONBUILD. Correct it, or remove it.")
        self.stage.triggers.append(replace(trigger, line=instruction.line))
        return ""

    def _shell(self, instruction: Instruction) -> str:
        if not (words := instruction.as_list()):
            raise ValueError('must be a JSON list. Write it like ["/bin/bash", "-c"].')
        return call("set_shell", *words)

    def _start(self, instruction: Instruction) -> str:
        words = instruction.as_list()
        function = f"set_{instruction.name.lower()}"
        code = call("with_shell", function, instruction.value) if words is None else call(function, *words)
        self.stage.has_cmd |= instruction.name == "CMD"
        # A new entrypoint drops the CMD that the base had for its own.
        return code if self.stage.has_cmd else f"{code}\nset_cmd"

    def _run(self, instruction: Instruction) -> str:
        lines = [self._mount(value) for flag, value in instruction.flags if flag == "mount"]
        script = "\n".join([instruction.value, *instruction.heredocs])
        words = instruction.as_list()
        if instruction.is_bare_heredoc:
            script = instruction.heredocs[0].rpartition("\n")[0] + "\n"
            if script.startswith("#!"):
                lines.append(f'printf %s {call(script)} >"$workspace/script"\nchmod +x "$workspace/script"')
                lines.append('lend "$workspace/script" /gateway/script')
                words = ["/gateway/script"]
        return "\n".join([*lines, call("run", *words) if words else call("with_shell", "run", script)])

    def _mount(self, text: str) -> str:
        parts = (part.partition("=") for part in text.strip('"').split(","))
        options = {key.lower(): value for key, _, value in parts}
        kind = options.get("type", "bind")
        target = options.get("target") or options.get("dst") or options.get("destination")
        if kind in ("secret", "ssh") and options.get("required", "false") == "false":
            return ""  # Docker too goes on without one that was not given.
        if kind not in ("bind", "cache", "tmpfs"):
            raise ValueError(f"--mount=type={kind} cannot be honoured. Fetch what it guards first, and COPY that.")
        if not target:
            raise ValueError("--mount needs a target. Add target=PATH.")
        if kind != "bind":
            return f"lend_{kind} {self.stage.expand(target)} {self.stage.expand(options.get('id', target))}"
        source = self._plain(options.get("source", options.get("src", ".")))
        if "from" in options:
            lent = f'"$(inside {self._root_of(self._plain(options["from"]))} {call(source)})"'
        else:
            (found, *_) = self.context.select(source, self.stage.files) or [source]
            lent = f'"$recipe/context"/{call(self.context.real(found))}'
        return f"lend_copy {lent} {self.stage.expand(target)}"

    def _copy(self, instruction: Instruction) -> str:
        flags = {flag: self._plain(value) for flag, value in instruction.flags if flag != "chown"}
        excluded = exclusion(self._plain(value) for flag, value in instruction.flags if flag == "exclude")
        except_ = f"excluded={call(excluded)} " if excluded else ""
        *sources, last = instruction.as_list() or self.stage.split(instruction.value)
        if not sources:
            raise ValueError("needs a source and a destination. Give both.")
        if instruction.heredocs:
            raise ValueError("from a here-document cannot be honoured. Put the text in a file, or write it with RUN.")
        mode = flags.get("chmod", "")
        destination = self.stage.expand(last)
        if not re.fullmatch(r"[0-7]{0,4}|[ugoa,+=rwxXst-]+", mode):
            raise ValueError(f"--chmod={mode} is not a mode. Write it like 755.")
        if "from" in flags:
            patterns = " ".join(str(self.stage.expand(source)) for source in sources)
            return f"{except_}copy_matches {call(mode)} {destination} {self._root_of(flags['from'])} {patterns}"
        plain = list(map(self._plain, sources))
        urls = [each for each in plain if re.match(r"\w+://|git@", each)]
        names = [
            name for each in plain if each not in urls for name in self.context.select(each, self.stage.files, excluded)
        ]
        if len(names) + len(urls) > 1:
            destination += literal("/")
        if "checksum" in flags and (names or len(urls) != 1):
            raise ValueError("--checksum is for one URL. Give each its own ADD.")
        lines = [
            f"add_url {call(mode)} {destination} {_download(instruction, url, flags.get('checksum', ''))}"
            for url in urls
        ]
        for name in names:
            real = self.context.real(name)
            if instruction.name == "ADD" and _is_archive(self.context.folder / real):
                lines.append(f"add_archive {destination} {call(real)}")
            else:
                source = f'"$recipe/context"/{call(real)}'
                lines.append(f"{except_}copy {call(mode)} {destination} {source} {call(posixpath.basename(name))}")
        return "\n".join(lines)

    def _root_of(self, name: str) -> str:
        earlier = self.stages[:-1]
        stage = earlier[int(name)] if name.isdecimal() and int(name) < len(earlier) else self._stage_named(name)
        if stage is None and (name.isdecimal() or name.lower() in self.stage_names):
            raise ValueError(f"--from={name} is not an earlier stage. Name one, or an image.")
        if stage is None and name not in self.images:
            number = len(self.stages) + len(self.images)
            self.images[name] = _Stage(number=number, image=self.locate(name), label=f"unpacking {name}")
        stage = stage or self.images[name]
        self.stage.needs.add(stage)
        return f'"$workspace/stage.{stage.number}"'

    def _plain(self, text: str) -> str:
        if (plain := self.stage.expand(text).text) is None:
            raise ValueError(f"{text[:60]} uses a variable that this stage does not set. Declare it with ARG or ENV.")
        return plain


def _download(instruction: Instruction, url: str, checksum: str) -> str:
    """Returns the URL, the file's name and its SHA-256, as arguments."""
    if instruction.name != "ADD":
        raise ValueError("cannot fetch a URL. Use ADD.")
    if not url.startswith(("http://", "https://")) or re.search(r"\.git(#.*)?$", url):
        raise ValueError("fetches only a file, by http or https. Clone a repository with RUN.")
    if not re.fullmatch(r"(sha256:[0-9a-fA-F]{64})?", checksum):
        raise ValueError("--checksum is not sha256: and 64 hexadecimal digits. Take it from sha256sum.")
    name = posixpath.basename(urllib.parse.unquote(urllib.parse.urlsplit(url).path)).replace("\0", "")
    return call(url, name if name.strip(".") else "download", checksum.removeprefix("sha256:").lower())


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError(f'"{name[:40]}" is not a variable name. Use letters, digits and _.')
    return name


def _is_archive(path: Path) -> bool:
    """A file of zeros passes for an empty one."""
    try:
        with tarfile.open(path) as archive:
            return archive.next() is not None
    except (tarfile.TarError, EOFError, IsADirectoryError):
        return False
