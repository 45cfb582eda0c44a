"""Checks the output that the README and docs/ show against the programs that print it.

A block with a `main` is a program, which CMake has built, and the next block is all of its output.
Any other `text` block is printed by an example, and a `gdb` block is a session with tour.cpp. Where
rounding decides the digits, a comment before the block says so, and only its words are compared.
"""

import itertools
import os
import re
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = Path(os.environ["EXAMPLES"])
ROUNDED = "<!-- The digits depend on the machine's rounding. -->\n"
FENCE = re.compile(f"({re.escape(ROUNDED)})?^```(\\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOT_OUTPUT = {"cpp", "python", "cmake", "sh", "json", "gdbinit", "lldb", "diagram"}

Block = namedtuple("Block", "page is_rounded language body")
BLOCKS = [
    Block(page.name, *found) for page in PAGES for found in FENCE.findall(page.read_text("utf-8"))
]
SNIPPETS = Path(os.environ["SNIPPETS"])
# The README's program is built by tests/cmake, as a project of its own.
PROGRAMS = {}
for code, output in itertools.pairwise(BLOCKS):
    if "\nint main()" in code.body and code.page != "README.md":
        count = sum(block.page == code.page for block in PROGRAMS.values())
        PROGRAMS[f"manual_{Path(code.page).stem}_{count + 1}"] = output


def blocks_in(*languages):
    chosen = [block for block in BLOCKS if block.language in languages]
    assert chosen
    return pytest.mark.parametrize("block", chosen, ids=lambda block: block.page)


def run(folder, *command):
    variables = {"PYTHONPATH": str(ROOT / "include/lovely/python"), "LC_ALL": "C.UTF-8"}
    variables |= {"NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=True,
    ).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("manual")
    run(path, sys.executable, ROOT / "examples/tour.py")
    run(path, sys.executable, ROOT / "examples/save_from_python.py", "reference.pt")
    run(path, sys.executable, ROOT / "examples/record_from_python.py", "gpt2")
    return path


@pytest.fixture(scope="module")
def printed(folder):
    commands = [[SNIPPETS], ["compare_with_python", "reference.pt"]]
    commands += [[SNIPPETS.with_name(name)] for name in PROGRAMS]
    commands += [["check_a_port", "gpt2"], ["tour"], ["find_the_nan"], ["autograd_basics"]]
    return "\n".join(run(folder, EXAMPLES / program, *rest) for program, *rest in commands)


def without_places(text):
    """Addresses and line numbers differ from one build to the next."""
    return re.sub(r"0x[0-9a-f]+|[\w./-]+\.cpp:\d+", "PLACE", text)


def words_of(text):
    text = re.sub(r"-?\b\d+(\.\d*)?(e[-+]\d+)?", "0", text)
    return re.sub(r"\s+", " ", re.sub(r"[▁-▏]", " ", text))


def test_every_block_names_its_language():
    assert {block.language for block in BLOCKS} <= NOT_OUTPUT | {"text", "gdb"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_what_follows_it(name, folder):
    block = PROGRAMS[name]
    mask = words_of if block.is_rounded else without_places
    assert mask(run(folder, SNIPPETS.with_name(name))) == mask(block.body)


@blocks_in("text")
def test_output_is_that_of_a_program(block, printed):
    mask = words_of if block.is_rounded else without_places
    assert mask("\n" + block.body) in mask("\n" + printed), block.body


@blocks_in("gdb")
def test_a_session_is_that_of_gdb(block, folder):
    stop = (ROOT / "examples/tour.cpp").read_text("utf-8").split("Break here")[0].count("\n") + 1
    commands = [f"add-auto-load-safe-path {EXAMPLES}", "set auto-solib-add off"]
    commands += [f"file {EXAMPLES / 'tour'}", f"tbreak tour.cpp:{stop}", "run"]
    for command in re.findall(r"^\(gdb\) (.*)", block.body, re.MULTILINE):
        commands += [f"echo (gdb) {command}\\n", command]
    flags = [word for command in commands for word in ("-ex", command)]
    session = run(folder, os.environ["GDB"], "-q", "-nx", "-batch", *flags)
    assert session[session.index("(gdb) ") :].replace(f"{folder}/", "/home/you/") == block.body


def test_lines_in_tables_and_comments_are_printed_or_asserted(printed):
    sources = [path for kind in ("cpp", "py") for path in (ROOT / "tests").rglob(f"*.{kind}")]
    asserted = re.sub(r'"\s*\n\s*"', "", "".join(path.read_text("utf-8") for path in sources))
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\|", "|")
    lines = re.findall(r"`(tensor(?:\[\d| )[^`\n]*)`", text)
    lines += re.findall(r"// (?:\[.*? = )?(tensor[\[( ].*)", text)
    assert len(lines) > 20
    assert [line for line in lines if line not in printed and line not in asserted] == []


def test_the_jobs_of_the_readme_are_code_of_the_tour():
    tour = "".join(
        (ROOT / "examples" / name).read_text("utf-8") for name in ("tour.cpp", "tour.py")
    )
    code = [block for block in BLOCKS if block.page == "README.md"]
    # The first is a whole program, which tests/cmake builds.
    jobs = [block.body for block in code if block.language in ("cpp", "python")][1:]
    lines = [re.sub(r"(//|# ).*", "", line).strip() for line in "".join(jobs).splitlines()]
    assert len(lines) > 20
    assert [line for line in lines if line not in tour] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
