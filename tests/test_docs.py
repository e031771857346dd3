"""The examples of the README and of docs/ run, their links resolve, and the reference pages leave nothing out.

Each page runs from top to bottom in a directory with `examples/`, `grammars/`, and the example's `kb/` and `model/`.
`python` blocks share a namespace that starts with `lr`, `kb` and `model`. `sh` blocks run, and `prolog` blocks parse.
On the line before a block, `<!-- file: NAME -->` saves it instead, and `<!-- not run: WHY -->` only checks its form.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import click
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import logicrec as lr
from logicrec.cli import main
from logicrec.logic.declarations import DECLARATIONS
from logicrec.logic.term_parser import parse_term, split_statements

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SLOW_PAGES = {"evaluation", "neural", "ranking"}
SERVER = "127.0.0.1:8000"
OPERATORS = {"|", "&&", "||", ";", "&", ">", ">>", "<", ">&", "<<"}
# A block that forgets its mark must not install anything or reach the network.
ALLOWED_PROGRAMS = {
    "logicrec",
    "problog",
    "curl",
    "cat",
    "echo",
    "printf",
    "head",
    "tail",
    "grep",
    "cp",
    "mkdir",
    "ls",
    "sleep",
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def list_code_blocks(page):
    """Yield the location, language, marker and text of each fenced block of `page`."""
    lines = page.read_text("utf-8").splitlines()
    for token in parse_page(page):
        if token.type == "fence":
            mark = re.fullmatch(r"\s*<!-- (file|not run): (.+) -->", lines[token.map[0] - 1])
            yield f"{page.name}:{token.map[0] + 1}", token.info, dict([mark.groups()] if mark else []), token.content


def split_shell_lines(text):
    """Yield each logical line with its words. A line continues after a backslash, and inside quotes."""
    line = ""
    for part in text.replace("\\\n", " ").splitlines(keepends=True):
        lexer = shlex.shlex(line := line + part, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            continue
        yield from [(line.strip(), words)] if words else []
        line = ""
    assert not line, f"a quote is never closed: {line}"


def split_commands(words):
    """Return the words of each command of one line, without leading variable assignments."""
    commands_words = [[]]
    for word in words:
        if word in ("|", "&&", "||", ";", "&"):
            commands_words.append([])
        elif commands_words[-1] or not re.match(r"[A-Z_]+=", word):
            commands_words[-1].append(word)
    return [command for command in commands_words if command]


def get_subcommand(name):
    return main.get_command(click.Context(main), name)


def check_flags(words):
    if Path(words[0]).name == "logicrec" and not words[1].startswith("-"):
        command = get_subcommand(words[1])
        assert command, f"there is no command {words[1]}"
        valid_flags = {
            "--help",
            *(name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)),
        }
        assert {flag[0] for word in words[2:] if (flag := re.match(r"--[a-z][-a-z0-9]*", word))} <= valid_flags


class Shell:
    def __init__(self, stack):
        self.stack, self.environment = stack, {**os.environ, "no_proxy": "127.0.0.1"}
        self.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def run(self, line, words):
        for command in split_commands(words):
            uses_network = command[:2] == ["logicrec", "datasets"] or {"--cluster", "--host"} & set(command)
            uses_network = uses_network or (
                command[0] == "curl" and re.findall(r"://([^/\s]+)", " ".join(command)) != [SERVER]
            )
            assert command[0] in ALLOWED_PROGRAMS and not uses_network, "mark the block with <!-- not run: WHY -->"
        if words[:2] == ["logicrec", "serve"]:
            assert words[-1] == "&", "end the line with &, or mark the block with <!-- not run: WHY -->"
            server = subprocess.Popen([*words[:-1], "--port", str(self.port)], env=self.environment)
            self.stack.callback(server.wait)
            self.stack.callback(server.terminate)
        elif words[0] == "logicrec" and OPERATORS.isdisjoint(words) and "$" not in line:
            result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.stderr
        else:
            script = ["bash", "-eo", "pipefail", "-c", line.replace(SERVER, f"127.0.0.1:{self.port}")]
            process = subprocess.run(script, env=self.environment, capture_output=True, text=True, timeout=300)
            assert process.returncode == 0, process.stderr


def check_block(language, mark, text, shell, names):
    assert language, "name the block's language: sh, python, prolog, text, ..."
    if language == "prolog" and "not run" not in mark:
        for statement, location in split_statements(text, "the block"):
            parse_term(statement, location)
    if "file" in mark:
        Path(mark["file"]).write_text(text, "utf-8")
    elif language == "python":
        code = compile(text, "the block", "exec")
        if not mark:
            assert "cluster=" not in text, "mark the block with <!-- not run: WHY -->"
            exec(code, names)
    elif language in ("sh", "bash"):
        for line, words in split_shell_lines(text):
            for command in split_commands(words):
                check_flags(command)
            if not mark:
                shell.run(line, words)


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW_PAGES)) for page in PAGES]
)
@pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
def test_examples_run(page, example_settings, example_model_directory, tmp_path, monkeypatch):
    directories = {"kb": example_settings.parent, "model": example_model_directory}
    for name, source in (directories | {name: ROOT / name for name in ("examples", "grammars")}).items():
        shutil.copytree(source, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", "lr": lr, "kb": lr.KnowledgeBase.load("kb/settings.pl"), "model": lr.load("model")}
    with ExitStack() as stack:
        shell = Shell(stack)
        for location, *block in list_code_blocks(page):
            try:
                check_block(*block, shell, names)
            except Exception as error:
                error.add_note(f"In the block at {location}")
                raise


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    page_tokens = parse_page(page)
    headings = [
        page_tokens[index + 1].children for index, token in enumerate(page_tokens) if token.type == "heading_open"
    ]
    texts = ["".join(part.content for part in parts).lower() for parts in headings]
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts}


@each_page
def test_links_resolve(page):
    broken = []
    for part in (part for token in parse_page(page) for part in token.children or ()):
        link = urlsplit(part.attrs.get("href") or part.attrs.get("src") or "none:")
        target = page.parent / link.path if link.path else page
        if not link.scheme and not (target.exists() and (not link.fragment or link.fragment in list_anchors(target))):
            broken.append(link.geturl())
    assert not broken


def find_undocumented(names, page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]


@pytest.mark.parametrize(
    ("name", "page"),
    [("learn", "settings.md"), ("evaluate", "evaluation.md")]
    + [(name, "recommending.md") for name in ("recommend", "explain", "rules")],
)
def test_every_flag_is_described(name, page):
    flags = [
        [*parameter.opts, *parameter.secondary_opts]
        for parameter in get_subcommand(name).params
        if isinstance(parameter, click.Option)
    ]
    assert not [flag_names for flag_names in flags if find_undocumented(flag_names, page) == flag_names]


def test_every_declaration_and_public_name_is_described():
    assert not find_undocumented([declaration.name for declaration in DECLARATIONS], "settings.md")
    changes = [
        name
        for name, member in vars(lr.Recommender).items()
        if getattr(member, "__annotations__", {}).get("return") == "Self"
    ]
    assert "with_rules" in changes
    assert not find_undocumented([*lr.__all__, *changes], "api.md")
